"""`keyfold score`, as spark-submit starts it."""

import sys

from keyfold.cli import main

main(["score", *sys.argv[1:]], submitted=True)
