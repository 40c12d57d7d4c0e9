"""`keyfold lookup`, as spark-submit starts it."""

import sys

from keyfold.cli import main

main(["lookup", *sys.argv[1:]], submitted=True)
