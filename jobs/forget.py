"""`keyfold forget`, as spark-submit starts it."""

import sys

from keyfold.cli import main

main(["forget", *sys.argv[1:]], submitted=True)
