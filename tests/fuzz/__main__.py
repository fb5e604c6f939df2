"""python -m tests.fuzz --programs 1000 --seed 0"""

import argparse
import sys
from pathlib import Path

from tests.fuzz.campaign import DEEP_SHARE, SCRIPT_SHARE, STRIDED_SHARE, Report, Worker
from tests.fuzz.shrink import script, shrink


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description="Fuzz the compiler.")
    parser.add_argument("--programs", type=int, default=1000, help="how many to try")
    parser.add_argument("--seed", type=int, default=0, help="that of the first; each next one adds 1")
    parser.add_argument("--deep", type=float, default=DEEP_SHARE, help="the share of larger programs")
    parser.add_argument("--strided", type=float, default=STRIDED_SHARE, help="the share called on views too")
    parser.add_argument("--scripted", type=float, default=SCRIPT_SHARE, help="the share run as Python too")
    parser.add_argument("--hinted", action="store_true", help="automatic schedules for other sizes and CPUs")
    parser.add_argument("--scripts", type=Path, default=Path("build/fuzz"), help="where failures go")
    options = parser.parse_args(arguments)
    if options.programs < 1:
        parser.error("--programs must be at least 1")
    report = Report()
    with Worker(options.deep, options.hinted, options.strided, options.scripted) as worker:
        for seed in range(options.seed, options.seed + options.programs):
            report.add(seed, result := worker(seed))
            if result.kind:
                result = shrink(result, worker)
                options.scripts.mkdir(parents=True, exist_ok=True)
                path = options.scripts / f"seed_{seed}.py"
                path.write_text(script(result))
                print(f"{path}: {result.kind}\n{result.case.source}\n{result.detail}", flush=True)
    print(report)
    return int(bool(report.faults))


if __name__ == "__main__":
    sys.exit(main())
