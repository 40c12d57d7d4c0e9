"""`keyfold export`, as spark-submit starts it."""

import sys

from keyfold.cli import main

main(["export", *sys.argv[1:]], submitted=True)
