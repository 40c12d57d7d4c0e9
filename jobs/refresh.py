"""`keyfold refresh`, as spark-submit starts it."""

import sys

from keyfold.cli import main

main(["refresh", *sys.argv[1:]], submitted=True)
