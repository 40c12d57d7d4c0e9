"""`keyfold check`, as spark-submit starts it."""

import sys

from keyfold.cli import main

main(["check", *sys.argv[1:]], submitted=True)
