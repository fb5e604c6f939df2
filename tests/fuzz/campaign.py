"""Make programs from seeds and check them in a child process, so that a crash is only one more result."""

import collections
import faulthandler
import gc
import multiprocessing
import random
import re
import time
import traceback
from typing import NamedTuple

import numpy as np

import tensorlang as tl
from tensorlang.lowering.pipeline import PASS_NAMES
from tensorlang.runtime.host import host_target, resolve_target
from tests.fuzz import harness
from tests.fuzz.pipelines import Pipeline
from tests.fuzz.schedules import Steps
from tests.platforms import IS_WINDOWS

DEEP_SHARE = 0.04  # of programs with more stages, axes and steps, which take three times as long
STRIDED_SHARE = 0.04  # of programs that are also called on strided arrays, which takes two more compiles
SCRIPT_SHARE = 0.25  # of programs whose script is run too
_PATIENCE = 120  # seconds, after which a program is taken to hang
_HINTS = (0, 1, 2, 3, 7, 16, 100, 1000, 5000)
_MACHINES = {
    "l1_bytes": (256, 4 << 10, 48 << 10),
    "l2_bytes": (2 << 10, 32 << 10, 2 << 20),
    "l3_bytes": (4 << 10, 256 << 10, 256 << 20),
    "cores": (1, 3, 8, 96),
}
_TARGETS = [name for name in ("x86-64", "avx2") if resolve_target(name).features <= host_target().features]


class Result(NamedTuple):
    case: harness.Case | None = None
    counts: tuple[tuple[str, str], ...] = ()  # a heading and an entry for each thing that the report counts
    kind: str | None = None  # of the fault
    detail: str = ""
    seconds: float = 0.0


def _hinted_search(rng, runs):
    """The scheduler plans for other sizes and CPUs than the kernel meets, so its blocks end in tails."""
    hints = {name: rng.choice([*_HINTS, *_HINTS[-3:], size]) for name, size in runs[0].items()}
    machine = {name: rng.choice(values) for name, values in _MACHINES.items() if rng.random() < 0.5}
    ranks = [rng.choice([0, 0, 1, 1, 2, 3, 5, 7]) for _ in range(rng.choice([0, 7, 7]))]
    return f"autoschedule_for(outputs, target, {hints}, {machine}, {ranks})"


def _generate(seed, deep_share, hinted, strided_share, script_share, send):
    rng = random.Random(seed)
    is_automatic, deep = rng.random() < 0.06 or hinted, rng.random() < deep_share
    pipeline = Pipeline(rng, is_automatic and rng.random() < (0.3 if hinted else 0.12), deep, hinted)
    target = rng.choice(["host"] * 4 + _TARGETS)
    start = "tl.autoschedule(outputs, target=target)" if is_automatic else "tl.Schedule(outputs)"
    start = _hinted_search(rng, pipeline.runs) if hinted else start
    lines, names = [*pipeline.lines, f"s = {start}"], harness.namespace(target)
    watch = rng.choice([None, None, "unroll", "unroll", "memory"])
    case = harness.Case("\n".join(lines), pipeline.runs, target, watch, reprint=rng.random() < 0.1)
    if random.Random(-seed).random() < strided_share:
        case = case._replace(layouts=seed)
    if (chance := random.Random(f"script {seed}")).random() < script_share:
        case = case._replace(script=chance.choice(["lowered"] * 20 + list(PASS_NAMES)))
    counts = [("definitions", feature) for feature in pipeline.features]
    counts += [("targets", target), ("bounds checks after", str(watch))]
    counts += [("schedules", "automatic" if is_automatic else "random")]
    counts += [("schedules", "rebuilt from print")] * case.reprint + [("definitions", "deep")] * deep
    send(Result(case))
    exec(case.source, names)
    if not is_automatic:
        steps = Steps(rng, names, deep, pipeline.runs)
        try:
            steps.run()
        finally:
            case = case._replace(source="\n".join(lines + steps.lines))
            send(Result(case))
        counts += [("steps taken", method) for method in steps.taken]
        counts += [("steps refused", method) for method in steps.refused]
    return case, counts, names


def _serve(connection, deep_share, hinted, strided_share, script_share):
    tl.set_num_threads(2)
    np.seterr(all="ignore")
    faulthandler.disable()  # a crash is reported by the parent
    gc.freeze()
    gc.set_threshold(50_000)
    while True:
        job, start = connection.recv(), time.process_time()
        try:
            is_seed = isinstance(job, int)
            made = (
                _generate(job, deep_share, hinted, strided_share, script_share, connection.send)
                if is_seed
                else (job, [], None)
            )
            case, counts, names = made
            outcome, *runs = harness.check(case, names)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1].name
            kind = error.args[0] if isinstance(error, harness.Fault) else f"{type(error).__name__} in {place}"
            connection.send(Result(kind=kind, detail=traceback.format_exc(limit=-4)))
            continue
        if outcome.startswith("refused"):
            counts, outcome = [("refusals", _gist(outcome))], "refused"
        counts += [("programs", outcome), *(("runs", run) for run in runs)]
        connection.send(Result(case, tuple(counts), seconds=time.process_time() - start))


def _gist(refusal):
    """Its first sentence, without the names of tensors and loops."""
    sentence = re.split(r"\.\s", refusal.removeprefix("refused: "))[0]
    return re.sub(r"\b(\w*[\d_]\w*|[bcjkluvwz][oi]*|i[oi]*|once)\b", "_", sentence)[:110]


class Worker:
    """Call it with a seed or a Case. Where it is forked, it sees whatever a test has patched."""

    def __init__(
        self, deep_share=DEEP_SHARE, hinted=False, strided_share=STRIDED_SHARE, script_share=SCRIPT_SHARE
    ):
        self.options, self.process = (deep_share, hinted, strided_share, script_share), None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process:
            self.process.kill()
            self.process.join()
            self.process = None

    def __call__(self, job):
        if not self.process:
            context = multiprocessing.get_context("spawn" if IS_WINDOWS else "fork")
            self.connection, theirs = context.Pipe()
            self.process = context.Process(target=_serve, args=(theirs, *self.options), daemon=True)
            self.process.start()
            theirs.close()
        self.connection.send(job)
        case, kind = job if isinstance(job, harness.Case) else None, "hang"
        try:
            while self.connection.poll(_PATIENCE):
                result = self.connection.recv()
                case = result.case or case
                if result.kind or result.counts:
                    return result._replace(case=case)
        except EOFError:
            self.process.join()
            kind = f"crash with exit code {self.process.exitcode}"
        self.__exit__()
        return Result(case, kind=kind)


class Report:
    def __init__(self):
        self.counts = collections.Counter()
        self.faults = {}  # by seed
        self.seconds = {}

    def add(self, seed, result):
        self.counts.update(result.counts)
        self.seconds[seed] = result.seconds
        if result.kind:
            self.faults[seed] = result

    def __str__(self):
        lines = []
        for heading in sorted({heading for heading, _ in self.counts}):
            entries = [f"{name} {n}" for (own, name), n in self.counts.most_common() if own == heading]
            lines.append(f"{heading}: " + ("\n    " if heading == "refusals" else ", ").join(entries))
        total, slowest = len(self.seconds), sorted(self.seconds, key=self.seconds.get)[:-4:-1]
        lines.append(
            f"refused in lower: {self.counts['programs', 'refused'] / total:.1%} of {total} schedules"
        )
        times = ", ".join(f"{self.seconds[seed]:.2f} (seed {seed})" for seed in slowest)
        lines.append(f"CPU seconds: {sum(self.seconds.values()) / total:.3f} a program; slowest {times}")
        return "\n".join([*lines, f"faults: {len(self.faults)}"])
