"""`keyfold append`, as spark-submit starts it."""

import sys

from keyfold.cli import main

main(["append", *sys.argv[1:]], submitted=True)
