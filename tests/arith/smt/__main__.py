"""python -m tests.arith.smt --count 10000

The status is 1 if a claim is false, and otherwise 2 if the solver left one undecided.
"""

import argparse
import collections
import sys

from tests.arith.smt.claims import claims_about
from tests.arith.smt.generate import example
from tests.arith.smt.solver import PROVED, UNDECIDED, verdict


def check(examples):
    """Print each claim that is not proved, and count the verdicts."""
    counts = collections.Counter({PROVED: 0, UNDECIDED: 0, "false": 0})
    for text in examples:
        for sentence, claim, given in claims_about(text):
            found = verdict(claim, *given)
            counts[found.split()[0]] += 1
            if found != PROVED:
                print(f"{text}\n    That {sentence} is {found}.", flush=True)
    return counts


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.arith.smt", description=__doc__)
    parser.add_argument("--count", type=int, default=1000, help="how many expressions")
    parser.add_argument("--seed", type=int, default=0, help="that of the first; each next one adds 1")
    parser.add_argument("--nonlinear", action="store_true", help="with factors and divisors that vary")
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + options.count)
    counts = check(example(seed, not options.nonlinear) for seed in seeds)
    print(f"Claims about {len(seeds)} expressions:", ", ".join(f"{n} {kind}" for kind, n in counts.items()))
    return 1 if counts["false"] else 2 if counts[UNDECIDED] else 0


if __name__ == "__main__":
    sys.exit(main())
