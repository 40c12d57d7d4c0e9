"""`keyfold run`, as spark-submit starts it."""

import sys

from keyfold.cli import main

main(["run", *sys.argv[1:]], submitted=True)
