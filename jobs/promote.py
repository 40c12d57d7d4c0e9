"""`keyfold promote`, as spark-submit starts it."""

import sys

from keyfold.cli import main

main(["promote", *sys.argv[1:]], submitted=True)
