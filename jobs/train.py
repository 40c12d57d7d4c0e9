"""`keyfold train`, as spark-submit starts it."""

import sys

from keyfold.cli import main

main(["train", *sys.argv[1:]], submitted=True)
