"""Plays random histories of a schedule, and checks each against a plain loop.

A history is a random job, and days that come late, twice, corrected, withdrawn or compacted, between appends,
refreshes, rollbacks, backfills, lookups, edits of the features and challengers. `tests/histories.py` has the rules.
A history that fails is shrunk, and printed as a command that plays it again.
"""

import argparse
import json
import multiprocessing
import sys
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.histories import how_to_replay, play, search

ROUND = 100  # Histories for each seed. Many short searches vary more than one long one, and can share the cores.


def play_round(seed: int, number: int) -> str | None:
    """What to print if a history fails."""
    if failure := search(number, seed):
        history, error = failure
        return "".join(traceback.format_exception(error)) + how_to_replay(history)
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--histories", type=int, default=2000)
    parser.add_argument(
        "--seed", type=int, default=0, help=f"of the first {ROUND} histories; each {ROUND} take the next"
    )
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--replay", metavar="HISTORY", help="play this one history, as it was printed")
    options = parser.parse_args()
    if options.replay:
        play(json.loads(options.replay))
        print("The history holds.")
        return

    sizes = [min(ROUND, options.histories - done) for done in range(0, options.histories, ROUND)]
    seeds, started = range(options.seed, options.seed + len(sizes)), time.monotonic()
    with ProcessPoolExecutor(options.workers, multiprocessing.get_context("spawn")) as pool:
        for seed, size, failure in zip(seeds, sizes, pool.map(play_round, seeds, sizes), strict=True):
            if failure:
                print(f"Seed {seed}: a history fails.\n{failure}", flush=True)
                pool.shutdown(cancel_futures=True)
                sys.exit(1)
            print(f"Seed {seed}: {size} histories hold, after {time.monotonic() - started:.0f} s.", flush=True)
    print(f"All {options.histories} histories hold.")


if __name__ == "__main__":
    main()
