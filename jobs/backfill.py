"""`keyfold backfill`, as spark-submit starts it."""

import sys

from keyfold.cli import main

main(["backfill", *sys.argv[1:]], submitted=True)
