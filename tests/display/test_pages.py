"""What holds for every view."""

import subprocess
import sys

import numpy as np
import pytest
from IPython.core.formatters import DisplayFormatter

import tensorlang as tl
from tensorlang.ir.printer import label
from tests.display.pages import Parsed, parsed, two_stages, with_images_opened

HOSTILE = '<img src=x>&lt;"\\N\n$é名'


def softmax_graph(name="x"):
    g = tl.Graph()
    x = g.input((name, 3), name=name)
    e = tl.ops.exp(x * g.constant(np.float32([1, 2, 3]), name))
    e.name = name
    g.output(e / e.sum(axis=1, keepdims=True))
    return g


@pytest.fixture(scope="module")
def subjects():
    s, B, C = two_stages(HOSTILE, 4, names=[HOSTILE] * 3)
    s[B].compute_at(C, s[C].axes[0])
    graph, function = softmax_graph(HOSTILE), tl.lower(s)
    return {
        "tensor": C,
        "schedule": s,
        "function": function,
        "statement": function.body,
        "kernel": tl.build(s),
        "kernel of loops": tl.build(function),
        "graph": graph,
        "model": tl.build(graph),
    }


VIEWS = {
    "tensor": ["formula"],
    "schedule": ["loops", "order", "steps", "passes"],
    "function": ["loops", "passes"],
    "statement": ["loops"],
    "kernel": ["loops", "steps"],
    "kernel of loops": ["loops"],
    "graph": ["diagram", "passes"],
    "model": ["diagram", "loops"],
}


@pytest.mark.parametrize(("kind", "view"), [(kind, view) for kind, views in VIEWS.items() for view in views])
def test_names_stay_plain_text(subjects, kind, view):
    page = parsed(subjects[kind], view)
    assert "img" not in [tag for tag, _, _ in page.elements]
    name = label(HOSTILE) if "img_src_x" not in page.text else "img_src_x"  # as a script spells it
    assert name in page.text
    assert name in str(tl.show(subjects[kind], view))


@pytest.mark.parametrize("kind", ["kernel", "model"])
def test_generated_code(subjects, kind):
    assert "define " in parsed(subjects[kind], "llvm").text
    assert str(tl.show(subjects[kind], "assembly")) == subjects[kind].assembly


@pytest.mark.parametrize("kind", ["tensor", "schedule", "function", "statement", "graph", "model"])
def test_ipython_finds_the_default_view(subjects, kind):
    bundle, _ = DisplayFormatter().format(subjects[kind])
    assert bundle["text/plain"] == str(tl.show(subjects[kind]))
    assert Parsed(bundle["text/html"]).text == parsed(subjects[kind], VIEWS[kind][0]).text


def test_loops_fold_inside_each_other():
    page = parsed(tl.lower(two_stages()[0]))
    assert [around.count("details") for tag, _, around in page.elements if tag == "details"] == [
        0,
        1,
        2,
        1,
        2,
    ]
    assert len(page.of_class("tl-k")) >= 9  # "def", and "for" and "in" four times


def test_a_fused_group_is_a_frame_around_its_members():
    def edges(box):
        x, y, width, height = (float(box[key]) for key in ("x", "y", "width", "height"))
        return np.array([-x, -y, x + width, y + height])

    page = parsed(tl.passes.run(softmax_graph()))
    (frame,) = page.of_class("tl-group")
    assert [(edges(box) <= edges(frame)).all() for box in page.of_class("tl-operator")] == [True] * 4
    assert not any((edges(box) <= edges(frame)).all() for box in page.of_class("tl-input"))
    assert (len(page.of_class("tl-edge")), len(page.of_class("tl-output"))) == (6, 1)


def test_empty_and_large_graphs():
    g = tl.Graph()
    assert parsed(g).of_class("tl-operator") == []
    x = g.input((3,))
    for _ in range(2100):
        x = x + 1.0
    g.output(x)
    text = parsed(g).text
    assert "2,101 nodes are too many to draw" in text
    assert "102 more lines" in text


def test_a_page_saves(tmp_path):
    tl.show(softmax_graph("é")).save(tmp_path / "graph.html")
    html = (tmp_path / "graph.html").read_text(encoding="utf-8")
    assert ">é</text>" in with_images_opened(html)
    assert "<svg" not in html  # which an untrusted notebook loses


def test_without_the_extra_views_are_plain_text(subjects, monkeypatch, tmp_path):
    monkeypatch.delitem(sys.modules, "tensorlang.display.highlight", raising=False)
    for name in ("pygments", "pygraphviz"):
        monkeypatch.setitem(sys.modules, name, None)
    for kind in ("function", "graph"):
        assert subjects[kind]._repr_mimebundle_() == {"text/plain": str(tl.show(subjects[kind]))}
    with pytest.raises(tl.ArgumentError, match=r"pip install '\.\[notebook\]'"):
        tl.show(subjects["graph"]).save(tmp_path / "graph.html")


def test_objects_display_with_no_view_loaded_before():
    program = """
import sys, tensorlang as tl
A, g = tl.Placeholder(3), tl.Graph()
print([m for m in ("pygments", "pygraphviz", "tensorlang.display.views") if m in sys.modules])
print([len(each._repr_mimebundle_()) for each in (A, g)])
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == ["[]", "[2, 2]"]


def test_requests_that_make_no_sense(subjects):
    with pytest.raises(tl.ArgumentError, match="found ndarray"):
        tl.show(np.ones(3))
    with pytest.raises(tl.ArgumentError, match=r"no view 'order'\. It has: 'diagram', 'passes'"):
        tl.show(subjects["graph"], "order")
    with pytest.raises(tl.ArgumentError, match="sizes= applies only"):
        tl.show(subjects["schedule"], "steps", sizes={})


def test_saving_to_a_missing_folder(tmp_path):
    with pytest.raises(tl.ArgumentError, match=r"cannot write to .*page\.html"):
        tl.show(tl.Compute((2,), lambda i: i)).save(tmp_path / "none" / "page.html")


def test_a_model_with_a_step_in_numpy_shows_its_kernels():
    model = tl.jit(lambda x: np.fft.fft(x).real * 3).build(np.ones(4))
    assert "* 3.0" in str(tl.show(model, "loops"))
