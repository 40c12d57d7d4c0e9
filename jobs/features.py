"""`keyfold features`, as spark-submit starts it."""

import sys

from keyfold.cli import main

main(["features", *sys.argv[1:]], submitted=True)
