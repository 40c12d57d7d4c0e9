"""`keyfold init`, as spark-submit starts it."""

import sys

from keyfold.cli import main

main(["init", *sys.argv[1:]], submitted=True)
