"""Run many seeds and print their totals, or replay one. Exits 1 if a promise was broken."""

import argparse
import logging
import sys
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.simulation.run import simulator


def run_many(simulate, seeds):
    totals, failed = Counter(), 0
    for seed in seeds:
        try:
            outcome = simulate(seed)
        except Exception as failure:
            failure.add_note(f"in seed {seed}")
            raise
        totals += outcome.totals
        failed += bool(outcome.broken)
        for promise in outcome.broken:
            print(f"seed {seed}: {promise}", flush=True)
    for name, count in sorted(totals.items()):
        print(f"{count:10,} {name}")
    print(f"{failed} of {len(seeds):,} seeds failed, in {time.process_time():.0f} s of CPU.")
    return failed


def replay(simulate, seed):
    outcome = simulate(seed)
    print(*outcome.story, *outcome.broken, sep="\n")
    return outcome.broken


def main():
    parser = argparse.ArgumentParser("python -m tests.simulation", description=__doc__)
    parser.add_argument("--seeds", type=int, default=500, metavar="N", help="how many to run")
    parser.add_argument("--start", type=int, default=0, metavar="SEED", help="the first of them")
    parser.add_argument("--replay", type=int, metavar="SEED", help="print each act, call and reply")
    options = parser.parse_args()
    logging.getLogger("pinmerge").setLevel(logging.ERROR)
    with TemporaryDirectory() as folder, simulator(Path(folder)) as simulate:
        if options.replay is not None:
            return replay(simulate, options.replay)
        return run_many(simulate, range(options.start, options.start + options.seeds))


if __name__ == "__main__":
    sys.exit(bool(main()))
