"""`keyfold show`, as spark-submit starts it."""

import sys

from keyfold.cli import main

main(["show", *sys.argv[1:]], submitted=True)
