"""The catalog's programs agree with the references that need no peer, and generated pipelines are sound."""

import numpy as np
import pytest

import tensorlang as tl
from benchmarks.catalog import CASES, generated
from benchmarks.catalog.case import program_of
from benchmarks.harness import data

PEER_FREE = [name for name, case in CASES.items() if not case.reference.startswith("benchmarks.peers")]


@pytest.mark.parametrize("name", PEER_FREE)
def test_a_case_gives_the_expected_result(name, tmp_path):
    workload = CASES[name].workload(small=True)
    data.save(workload, tmp_path)
    outputs, inputs, arrays, _ = program_of(workload, data.load_inputs(workload, tmp_path))
    found = [tl.evaluate(output, dict(zip(inputs, arrays, strict=True))) for output in outputs]
    data.check(workload, tmp_path, found[0] if len(found) == 1 else np.stack(found))


@pytest.mark.parametrize("seed", [1, 15, 18, 22])
def test_the_root_schedule_gives_a_generated_pipeline_its_result(seed):
    outputs, inputs, arrays, _ = generated.pipeline(seed)
    found = tl.build(generated.root_schedule(outputs), inputs)(*arrays)
    outputs, inputs, arrays, _ = generated.pipeline(seed)
    expected = tl.evaluate(outputs[0], dict(zip(inputs, arrays, strict=True)))
    assert generated.agree(found, expected)
    assert not generated.agree(found + 2, expected)
