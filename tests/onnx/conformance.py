"""ONNX's own node tests, through the backend. `python -m tests.onnx.conformance` runs them all."""

import argparse
import copy
import fnmatch
import importlib
import re
import sys
import warnings
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case import node as node_cases
from onnx.backend.test.runner import Runner
from onnx.reference import ReferenceEvaluator
from tqdm import tqdm

import tensorlang as tl
from tensorlang.onnx.backend import Prepared
from tensorlang.onnx.operators import CONVERTERS
from tests.onnx.models import evaluator

PAGE = Path(__file__).parents[2] / "docs" / "onnx.md"
TABLE = re.compile(r"(?<=<!-- operators -->\n).*?(?=<!-- end -->)", re.S)


def cases_of(modules=None):
    """Importing a module makes its cases, and all of them together take a long time."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if modules is None:
            return node_cases.collect_testcases(None)
        for name in modules:
            importlib.import_module(f"{node_cases.__name__}.{name}")
    return list(node_cases._NodeTestCases)


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def with_named_sizes(model):
    """Each axis of each input gets a name of its own, so nothing is known of how they are related."""
    model = copy.deepcopy(model)
    for declared in model.graph.input:
        for axis, size in enumerate(declared.type.tensor_type.shape.dim):
            size.dim_param = f"{declared.name}_{axis}"
    return model


def check(case, named=False, build=tl.build):
    """Raises DefinitionError for a model that is refused."""
    prepared = Prepared(with_named_sizes(case.model) if named else case.model, build)
    for inputs, expected in case.data_sets:
        compare(case, expected, prepared.run(list(map(as_array, inputs))))


def compare(case, expected, found):
    arrays = [np.asarray(as_array(each)) for each in expected]
    Runner.assert_similar_outputs(arrays, found, rtol=case.rtol, atol=case.atol)


def is_unreachable(case, named, build):
    """Whether ONNX's own evaluator misses the expected values too, and we give what it gives."""
    reference, names = ReferenceEvaluator(case.model), [each.name for each in case.model.graph.input]
    prepared = Prepared(with_named_sizes(case.model) if named else case.model, build)
    for inputs, expected in case.data_sets:
        arrays = list(map(as_array, inputs))
        theirs = reference.run(None, dict(zip(names, arrays, strict=True)))
        if agree(case, expected, theirs) or not agree(case, theirs, prepared.run(arrays)):
            return False
    return True


def expects_noise(case, named, build):
    """Whether it expects the rounding error of NumPy's float32 FFT, where we give the exact transform."""
    (node, *others), ((inputs, expected), *_) = case.model.graph.node, case.data_sets
    if others or node.op_type != "DFT":
        return False
    feeds = {
        name: x.astype("f8") if x.dtype.kind == "f" else x
        for name, x in zip(filter(None, node.input), inputs, strict=True)
    }
    exact = [each.astype("f4") for each in ReferenceEvaluator(case.model).run(None, feeds)]
    found = Prepared(with_named_sizes(case.model) if named else case.model, build).run(inputs)
    return not agree(case, expected, exact) and agree(case, exact, found)


def agree(case, expected, found):
    try:
        compare(case, expected, found)
    except AssertionError:
        return False
    return True


def outcome(case, named=False, build=tl.build):
    try:
        check(case, named, build)
    except tl.DefinitionError as error:
        return "refused", str(error)
    except Exception as error:
        excuses = (
            {"unreachable": is_unreachable, "noisy": expects_noise} if type(error) is AssertionError else {}
        )
        result = next((name for name, holds in excuses.items() if holds(case, named, build)), "failed")
        return result, f"{type(error).__name__}: {error}"
    return "passed", ""


def table(cases, outcomes):
    """A test that spells an operator out by its definition counts for that operator."""
    by_name = {case.name: case for case in cases}
    counts = defaultdict(Counter)
    for name, (result, _) in outcomes.items():
        nodes = by_name.get(name.partition("_expanded")[0], by_name[name]).model.graph.node
        counts[nodes[-1].op_type][result] += 1
    totals = sum(counts.values(), Counter())
    lines = [
        f"Of the {totals.total():,} node tests of ONNX {onnx.__version__}, {totals['passed']:,} pass, "
        f"{totals['refused']:,} are refused and {totals['failed']} fail.",
        f"Another {totals['unreachable']} expect more digits than their own graphs compute. ONNX's "
        "reference evaluator misses them too, and we agree with it.",
        f"The last {totals['noisy']} expect a float32 FFT's rounding error, where the true value is 0.",
        "",
        "| Operator | Tests passed | Refused |",
        "|---|---|---|",
    ]
    passing = [name for name, each in counts.items() if each["passed"] and onnx.defs.has(name)]
    for name in sorted({*filter(onnx.defs.has, CONVERTERS), *passing}):
        mark = "" if name in CONVERTERS else " †"
        lines.append(f"| {name}{mark} | {counts[name]['passed']} | {counts[name]['refused'] or ''} |")
    return "\n".join(lines) + "\n"


def write_table(cases, outcomes):
    PAGE.write_text(TABLE.sub(table(cases, outcomes), PAGE.read_text(encoding="utf-8")), encoding="utf-8")


def main():
    parser = argparse.ArgumentParser("python -m tests.onnx.conformance", description=__doc__)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--only", default="*", help="a pattern of test names, such as 'test_conv*'")
    choice.add_argument("--update-docs", action="store_true", help=f"write the table into {PAGE.name}")
    parser.add_argument("--named", action="store_true", help="give every size of every input a name")
    parser.add_argument("--evaluate", action="store_true", help="use tl.evaluate, and compile nothing")
    arguments = parser.parse_args()
    build = evaluator if arguments.evaluate else tl.build
    cases = [case for case in cases_of() if fnmatch.fnmatch(case.name, arguments.only)]
    outcomes = {case.name: outcome(case, arguments.named, build) for case in tqdm(cases, disable=None)}
    for name, (result, reason) in outcomes.items():
        if result != "passed":
            print(f"{name} {result}: {' '.join(reason.split())}")
    totals = Counter(result for result, _ in outcomes.values())
    print(*(f"{count} {result}" for result, count in totals.items()), sep=", ")
    if arguments.update_docs:
        write_table(cases, outcomes)
    return int(totals["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
