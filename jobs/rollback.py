"""`keyfold rollback`, as spark-submit starts it."""

import sys

from keyfold.cli import main

main(["rollback", *sys.argv[1:]], submitted=True)
