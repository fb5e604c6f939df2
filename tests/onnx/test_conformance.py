"""A sample of ONNX's node tests, each beside the module that makes it."""

import random
import re

import pytest

import tensorlang as tl
from tensorlang.onnx.operators import CONVERTERS
from tests.onnx.conformance import PAGE, cases_of, check, outcome
from tests.onnx.models import evaluator

PASSING = {
    "argmax": "test_argmax_negative_axis_keepdims_example_select_last_index",
    "clip": "test_clip_default_int8_min",
    "conv": "test_conv_with_autopad_same",
    "convinteger": "test_convinteger_with_padding",
    "convtranspose": "test_convtranspose_pads",
    "cumsum": "test_cumsum_1d_reverse_exclusive",
    "depthtospace": "test_depthtospace_crd_mode_example",
    "div": "test_div_int32_trunc",
    "dynamicquantizelinear": "test_dynamicquantizelinear_max_adjusted",
    "einsum": "test_einsum_batch_diagonal",
    "gatherelements": "test_gather_elements_negative_indices",
    "gathernd": "test_gathernd_example_int32_batch_dim1",
    "gemm": "test_gemm_all_attributes",
    "groupnormalization": "test_group_normalization_epsilon",
    "gru": "test_gru_with_initial_bias",
    "hardmax": "test_hardmax_one_hot",
    "if_": "test_if",
    "layernormalization": "test_layer_normalization_2d_axis1",
    "logsoftmax": "test_logsoftmax_large_number",
    "loop": "test_loop11",
    "lppool": "test_lppool_2d_dilations",
    "lstm": "test_lstm_with_peepholes",
    "mod": "test_mod_mixed_sign_float32",
    "nonmaxsuppression": "test_nonmaxsuppression_two_classes",
    "nonzero": "test_nonzero_example",
    "onehot": "test_onehot_negative_indices",
    "pad": "test_constant_pad_negative_axes",
    "qlinearconv": "test_qlinearconv",
    "quantizelinear": "test_quantizelinear_blocked_asymmetric",
    "reduce_log_sum_exp": "test_reduce_log_sum_exp_empty_set",
    "reshape": "test_reshape_zero_and_negative_dim",
    "resize": "test_resize_upsample_scales_linear",
    "reversesequence": "test_reversesequence_time",
    "scatternd": "test_scatternd_add",
    "slice": "test_slice_neg_steps",
    "split": "test_split_2d_uneven_split_opset18",
    "tile": "test_tile_precomputed",
    "topk": "test_top_k_smallest",
    "trilu": "test_tril_neg",
}
SLOW_WITH_NAMES = tuple(f"test_{each}" for each in ("convint", "convtrans", "gru", "qlinear", "resize"))


@pytest.fixture(scope="module")
def cases():
    return {case.name: case for case in cases_of([*PASSING, "det"])}


@pytest.mark.parametrize("named", [False, True], ids=["static", "named"])
@pytest.mark.parametrize("name", PASSING.values())
def test_node(cases, name, named):
    check(cases[name], named, evaluator if named and name.startswith(SLOW_WITH_NAMES) else tl.build)


def test_naming_the_sizes_of_a_random_sample_changes_no_outcome(cases):
    for name in random.Random(0).sample(sorted(cases), 100):
        static, named = (outcome(cases[name], named, evaluator) for named in (False, True))
        assert static[0] == named[0] != "failed", (name, static, named)


def test_a_refusal_is_told_from_a_wrong_result(cases, monkeypatch):
    with pytest.raises(tl.DefinitionError, match="Det"):
        check(cases["test_det_2d"])
    monkeypatch.setitem(CONVERTERS, "Div", CONVERTERS["Mul"])
    assert outcome(cases["test_div_example"])[0] == "failed"


def test_the_manual_lists_every_converter():
    listed = re.findall(r"^\| (\w+) \| \d|`(\w+)`", PAGE.read_text(encoding="utf-8"), re.M)
    assert {name.rpartition(".")[2] for name in CONVERTERS} <= set(map("".join, listed))
