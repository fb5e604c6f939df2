"""Exported kernels, linked into C programs."""

import os
import platform
import re
import shutil
import subprocess

import numpy as np
import pytest

import tensorlang as tl
from tests.stored.programs import network, network_in_numpy, packed_layer, whole_numbers

pytestmark = pytest.mark.skipif(
    platform.system() != "Linux",
    reason="its C programs are for Linux",
)

WEIGHTS = whole_numbers(5, 11)
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
TOOLS = {"host": (["cc"], []), "aarch64": (["aarch64-linux-gnu-gcc", "-static"], ["qemu-aarch64"])}

MAIN = r"""
#define _POSIX_C_SOURCE 200809L
#include <dirent.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#include "layer.h"
#include "lookup.h"
#include "lookup.h"

enum { M = 40, CALLERS = 4 };
static float a[M * 5], c[CALLERS][M * 11];

static int threads(void) {
  int count = -2;
  DIR *tasks = opendir("/proc/self/task");
  while (readdir(tasks)) count++;
  closedir(tasks);
  return count;
}

static void *call(void *out) { return tl_layer(a, out, M) ? out : NULL; }

static void show(const char *what, int status) {
  printf("%s: %d %s\n", what, status, status ? tensorlang_last_error() : "");
}

int main(void) {
  pthread_t callers[CALLERS];
  int64_t shapes[2], places[3] = {2, 0, 1};
  float picked[3];
  int before = threads(), status;
  for (int n = 0; n < M * 5; n++) a[n] = n % 7 - 3;

  show("call", tl_layer(a, c[0], M));
  printf("workers: %d\n", threads() - before);
  show("lookup", tl_lookup(a, places, 0.5f, picked, 3, 3));
  printf("workers after both: %d\n", threads() - before);
  printf("picked: %g %g %g\n", picked[0], picked[1], picked[2]);
  printf("c:");
  for (int n = 0; n < M * 11; n++) printf(" %g", c[0][n]);

  show("\nthreads", tensorlang_set_num_threads(2));
  for (int n = 1; n < CALLERS; n++) pthread_create(&callers[n], NULL, call, c[n]);
  for (int n = 1; n < CALLERS; n++) pthread_join(callers[n], NULL);
  printf("callers agree: %d\n", !memcmp(c[0], c[1], sizeof c[0] * (CALLERS - 1)));
#ifndef EMULATED
  fflush(stdout);
  if (!fork()) _exit(tl_layer(a, c[1], M) || memcmp(c[0], c[1], sizeof c[0]));
  wait(&status);
  if (status) return 1;
#endif

  status = tl_layer_shapes(shapes, 7);
  printf("shapes: %d %d %d\n", status, (int)shapes[0], (int)shapes[1]);
  show("empty", tl_layer(NULL, NULL, 0));
  show("negative", tl_layer(a, c[0], -1));
  show("too large", tl_layer_shapes(shapes, INT64_MAX));
  show("null", tl_layer(a, NULL, M));
  show("overlap", tl_layer(c[0] + 1, c[0], M));
  show("no threads", tensorlang_set_num_threads(0));
  show("too short", tl_lookup(a, places, 0.5f, picked, 0, 3));
  places[1] = 9;
  show("bad index", tl_lookup(a, places, 0.5f, picked, 3, 3));
  tensorlang_stop_threads();
  return 0;
}
"""


def require(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")


def run(command, folder):
    environment = os.environ | {"TENSORLANG_NUM_THREADS": "3"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def lookup():
    T, places = tl.Placeholder("N", name="100%s"), tl.Placeholder("K", "int64", "places")
    factor = tl.Placeholder((), name="factor")
    picked = tl.Compute("K", lambda i: T[places[i]] * factor + T[0], name="picked")
    s = tl.Schedule(picked)
    s[picked].parallel(*s[picked].axes)
    return tl.build(s, name="lookup")


STRIDED = r"""
#include <stdio.h>
#include "twice.h"

static void show(int status) { printf("%d %s\n", status, status ? tensorlang_last_error() : ""); }

int main(void) {
  float a[15], b[12] = {0};
  for (int n = 0; n < 15; n++) a[n] = n;
  show(tl_twice(a + 1, 5, b, 4, 3, 2));
  show(tl_twice(b, 4, b, 4, 3, 2));
  show(tl_twice(a, 5, b, 1, 3, 2));
  show(tl_twice(a, -5, b, 4, 3, 2));
  show(tl_twice(b, 2, b, 4, 3, 2));
  for (int n = 0; n < 12; n++) printf("%g ", b[n]);
  return tl_twice_shapes(NULL, 3, 2);
}
"""


def test_c_passes_row_strides(tmp_path):
    require("cc")
    A = tl.Placeholder(("H", "W"), name="A")
    kernel = tl.build(tl.Compute(A.shape, lambda y, x: 2 * A[y, x], name="twice"))
    kernel.export(tmp_path / "twice", strided=True)
    (tmp_path / "main.c").write_text(STRIDED)
    run(["cc", *STRICT, "main.c", "twice.o", "-pthread", "-lm", "-o", "main"], tmp_path)
    assert [line.strip() for line in run(["./main"], tmp_path).splitlines()] == [
        "0",
        "0",
        "1 stride 0 of twice must lie between 2 and 2**40, found 1.",
        "1 stride 0 of A must lie between 0 and 2**40, found -5.",
        "1 output twice overlaps input A in memory. Pass separate arrays.",
        "4 8 0 0 24 28 0 0 44 48 0 0",
    ]
    for strided, message in (({"B": 1}, "not an argument"), ({"A": 3}, "0 to 2 strides"), ("A", "a dict")):
        with pytest.raises(tl.ArgumentError, match=message):
            kernel.export(tmp_path / "twice", strided=strided)


@pytest.mark.parametrize("target", TOOLS)
def test_two_kernels_run_from_c(target, tmp_path):
    compiler, emulator = TOOLS[target]
    require(compiler[0], *emulator)
    paths = tl.build(packed_layer(WEIGHTS).s).export(tmp_path / "layer", target=target, name="layer")
    assert paths == (tmp_path / "layer.o", tmp_path / "layer.h")
    lookup().export(str(tmp_path / "lookup.o"), target=target)
    (tmp_path / "main.c").write_text(MAIN)
    options = [*STRICT, "-std=c99", *["-DEMULATED"] * bool(emulator)]
    run([*compiler, *options, "main.c", "layer.o", "lookup.o", "-pthread", "-lm", "-o", "main"], tmp_path)
    said = dict(line.strip().split(": ", 1) for line in run([*emulator, "./main"], tmp_path).splitlines())

    rows = (np.arange(200) % 7 - 3).reshape(40, 5)
    np.testing.assert_array_equal(np.float32(said.pop("c").split()), (rows @ WEIGHTS).ravel())
    assert said.pop("too short").startswith("2 picked reads '100%s' out of range: index 0")
    assert said.pop("bad index").startswith("2 picked reads '100%s' out of range: index 9")
    assert said == {
        **dict.fromkeys(["call", "lookup", "threads", "empty"], "0"),
        "workers": "2",
        "workers after both": "2",
        "picked": "-3.5 -4.5 -4",
        "callers agree": "1",
        "shapes": "0 7 11",
        "negative": "1 the size M must lie between 0 and 2**40, found -1.",
        "too large": f"1 the size M must lie between 0 and 2**40, found {2**63 - 1}.",
        "null": "1 output C is a null pointer.",
        "overlap": "1 output C overlaps input A in memory. Pass separate arrays.",
        "no threads": "1 the number of threads must lie between 1 and 1024, found 0.",
    }


@pytest.mark.parametrize("target", TOOLS)
def test_a_graph_runs_from_c(target, tmp_path):
    compiler, emulator = TOOLS[target]
    require(compiler[0], *emulator)
    tl.build(network(WEIGHTS)).export(tmp_path / "net", target=target, name="net")
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#include "net.h"\n'
        "int main(void) { float x[15], y[15 + 11];\n"
        "  for (int n = 0; n < 15; n++) x[n] = n % 7 - 3;\n"
        "  if (tl_net(x, y, y + 15, 3) || tl_net(x, y, y + 15, 0) != TENSORLANG_ARGUMENT_ERROR) return 1;\n"
        '  for (int n = 0; n < 26; n++) printf("%.9g ", y[n]); }\n'
    )
    run([*compiler, "main.c", "net.o", "-pthread", "-lm", "-o", "main"], tmp_path)
    expected = np.concatenate(network_in_numpy(WEIGHTS, (np.arange(15) % 7 - 3).reshape(3, 5)))
    np.testing.assert_array_equal(np.float32(run([*emulator, "./main"], tmp_path).split()), expected)


def test_any_name_is_safe_in_c_and_cpp_and_in_a_shared_library(tmp_path):
    require("cc", "c++")
    names = ["int", "*/ #error\n", "??/", "a\\", "a b", "a-b", "é\u202e", "\0\ud800"]
    inputs = [tl.Placeholder((), "int16", name) for name in names]
    total = tl.Compute(("t", "x\n#error"), lambda i, j: sum(inputs[1:], inputs[0]), name="NULL")
    _, header = tl.build(tl.Schedule(total), name="exp").export(tmp_path / "new" / "odd")
    assert header.read_bytes().isascii()
    (header.parent / "main.c").write_text(
        '#include <math.h>\n#include <stdio.h>\n#include "odd.h"\n'
        "int main(void) { int16_t out[2];\n"
        '  printf("%d ", tl_exp(1, 2, 3, 4, 5, 6, 7, -100, out, 1, 2)); printf("%d %g ", out[1], exp(0));\n'
        "  tl_exp_shapes(0, 1LL << 40, 1LL << 40); puts(tensorlang_last_error()); }\n"
    )
    run(["cc", "-shared", "odd.o", "-pthread", "-lm", "-o", "libodd.so"], header.parent)
    for compiler in (["cc", "-std=c99"], ["c++", "-x", "c++"]):
        run(
            [*compiler, *STRICT, "main.c", "-L.", "-lodd", "-lm", "-Wl,-rpath,.", "-o", "main"], header.parent
        )
        expected = f"0 -72 1 NULL cannot have shape ({2**40}, {2**40}): no array is so large.\n"
        assert run(["./main"], header.parent) == expected


def test_scratch_math_and_a_call_in_place(tmp_path):
    require("cc")
    A, size = tl.Placeholder("N", name="A"), tl.Dim("S")
    ramp = tl.Compute((size, size), lambda i, j: i + j, "ramp", "float32")
    result = tl.Compute("N", lambda i: tl.sin(A[i]) + ramp[tl.clip(A[i].astype("int64"), 0, size - 1), 1])
    tl.build(tl.Schedule(result), name="f").export(tmp_path / "f")
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#include "f.h"\n'
        "int main(void) { float a[1] = {1e30f};\n"
        '  printf("%d ", tl_f(a, a, 1, 100)); printf("%.4f %d", a[0], tl_f(a, a, 1, 1 << 24)); }\n'
    )
    run(["cc", "main.c", "f.o", "-pthread", "-lm", "-o", "main"], tmp_path)
    assert run(["./main"], tmp_path) == f"0 {np.sin(np.float32(1e30)) + 100:.4f} 3"


def test_headers_of_another_abi_version_are_refused(tmp_path):
    require("cc")
    lookup().export(tmp_path / "lookup")
    for version, accepted in ((1, True), (2, False)):
        command = ["cc", "-fsyntax-only", f"-DTENSORLANG_ABI_VERSION={version}", tmp_path / "lookup.h"]
        complaint = subprocess.run(command, capture_output=True, text=True).stderr
        assert ("cannot share a program" not in complaint) == accepted


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [
        (3, {}, "name of a file"),
        ("", {}, "name of a file"),
        ("/dev/null/f", {}, "cannot write to /dev/null/f"),
        ("f", {"target": "z80"}, "target must be one of"),
    ],
)
def test_bad_arguments_write_nothing(path, options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(tl.ArgumentError, match=message):
        lookup().export(path, **options)
    assert list(tmp_path.iterdir()) == []


MODES = r"""
#include <fenv.h>
#include <stdio.h>
#include "scale.h"

enum { N = 1 << 18 };
static float a[N], c[N];

int main(void) {
  volatile float factor = 1.3f * 1.1f;  // what the kernel prepares, in the default mode
  int wrong = 0;
  for (int n = 0; n < N; n++) a[n] = 1.7f;
  for (int round = 0; round < 10; round++) {
    fesetround(round % 2 ? FE_DOWNWARD : FE_UPWARD);
    if (tl_scale(a, c, N)) return 1;
    for (int n = 0; n < N; n++) wrong += c[n] != a[n] * factor;
  }
  printf("%d", wrong);
}
"""


@pytest.mark.parametrize("target", TOOLS)
def test_tasks_take_the_callers_float_mode_and_the_setup_does_not(target, tmp_path):
    compiler, emulator = TOOLS[target]
    require(compiler[0], *emulator)
    A, W = tl.Placeholder("N"), tl.Constant(np.float32([1.3]))
    factor = tl.Compute(1, lambda i: W[i] * 1.1)
    C = tl.Compute("N", lambda i: A[i] * factor[0])
    s = tl.Schedule(C)
    s[C].parallel(*s[C].axes)
    tl.build(s, name="scale").export(tmp_path / "scale", target=target)
    (tmp_path / "main.c").write_text(MODES)
    run([*compiler, "main.c", "scale.o", "-pthread", "-lm", "-o", "main"], tmp_path)
    assert run([*emulator, "./main"], tmp_path) == "0"


def test_a_failed_call_in_place_leaves_its_input_whole(tmp_path):
    require("cc")
    T, places = tl.Placeholder(3, "int64"), tl.Placeholder("N", "int64")
    tl.build(tl.Compute("N", lambda i: T[places[i]]), name="f").export(tmp_path / "f")
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#include "f.h"\n'
        "int main(void) { int64_t table[3] = {7, 8, 9}, places[99] = {2}; places[98] = 3;\n"
        '  printf("%d ", tl_f(table, places, places, 99)); printf("%d ", (int)places[0]);\n'
        '  printf("%d ", tl_f(table, places, places, 98)); printf("%d", (int)places[0]); }\n'
    )
    run(["cc", "main.c", "f.o", "-pthread", "-lm", "-o", "main"], tmp_path)
    assert run(["./main"], tmp_path) == "2 2 0 9"


def _features():
    """Each with its arguments, and what it makes of them in NumPy."""
    A, Z = tl.Placeholder(("H", "W"), name="A"), tl.Placeholder(("H", "W"), "complex64", name="Z")
    at, seed = tl.Placeholder(("P", 2), "int32", name="at"), tl.Placeholder(1, "int64", name="seed")
    E, p = tl.extend(A, "reflect"), tl.ReduceAxis("P")
    across = tl.Func(lambda y, x: E[y, x - 1] + E[y, x + 1])
    wide = whole_numbers(3, 25)
    a, z = wide[:, 2:21], (wide + 1j * wide[::-1]).astype("complex64")[:, :19]
    border, points = np.pad(a, 1, "reflect"), np.int32([[0, 3], [9, 9], [2, 18], [0, 3]])

    def doublings(y, x):
        return tl.while_loop(lambda s: s[0] < 50, lambda s: (2 * s[0], s[1] + 1), (abs(A[y, x]) + 1, 0))[1]

    def coupled(fields, y, x):
        u, v = fields
        return u[y, x - 1] + A[y, x], v[y, x - 1] + u[y, x]

    added = a.copy()
    np.add.at(added, tuple(points[[0, 2, 3]].T), 10)
    return {
        "funcs": (
            tl.Compute(A.shape, lambda y, x: across[y - 1, x]),
            [a],
            [border[:-2, :-2] + border[:-2, 2:]],
        ),
        "tuples": (tl.Recurrence(A.shape, coupled, (0.0, 0.0)), [a], [a.cumsum(1), a.cumsum(1).cumsum(1)]),
        "loop": (tl.Compute(A.shape, doublings), [a], [np.ceil(np.log2(50 / (abs(a) + 1))).astype("int64")]),
        "complex": (Z * (Z - 2j), [z], [z * (z - 2j)]),
        "draws": (
            tl.Compute(21, lambda i: tl.random.normal(seed[0], i)),
            [np.int64([7])],
            [tl.random.normal(7, np.arange(21))],
        ),
        "sources": (
            tl.Scatter(A.shape, (at[p, 0], at[p, 1]), 10, p, initial=A, where=at[p, 0] < 3),
            [a, points],
            [added],
        ),
    }


def test_c_calls_each_kind_of_definition_on_crops(tmp_path):
    require("cc")
    features, files, lines = _features(), [], []
    for name, (outputs, inputs, expected) in features.items():
        _, header = tl.build(outputs, name=name).export(tmp_path / name, strided=True)
        lines.append(f'#include "{name}.h"\nstatic int call_{name}(void) {{')
        arguments = []
        for n, array in enumerate([*inputs, *map(np.zeros_like, expected)]):
            rows = np.pad(array, [(0, 0), (0, 3)]) if array.ndim == 2 else array
            lines.append(f"_Alignas(8) unsigned char a{n}[] = {{{', '.join(map(str, rows.tobytes()))}}};")
            arguments += [f"(void *)a{n}", *map(str, rows.shape[1:])]
        sizes = re.findall(r"dim_(\w+)", re.search(rf"int tl_{name}\(.*", header.read_text())[0])
        arguments += [{"H": "3", "W": "19", "P": "4"}[size] for size in sizes]
        lines.append(f"int status = tl_{name}({', '.join(arguments)});")
        for n in range(len(expected)):
            files.append(f"{name}{n}")
            array = f"a{len(inputs) + n}"
            lines.append(f'fwrite({array}, sizeof {array}, 1, fopen("{name}{n}", "wb"));')
        lines.append("return status; }")
    calls = " || ".join(f"call_{name}()" for name in features)
    (tmp_path / "main.c").write_text(
        "\n".join(["#include <stdio.h>", *lines, f"int main() {{ return {calls}; }}"])
    )
    run(["cc", "main.c", *(f"{name}.o" for name in features), "-pthread", "-lm", "-o", "main"], tmp_path)
    run(["./main"], tmp_path)
    for file, array in zip(files, (x for *_, expected in features.values() for x in expected), strict=True):
        rows = np.pad(array, [(0, 0), (0, 3)]) if array.ndim == 2 else array
        np.testing.assert_array_equal(np.fromfile(tmp_path / file, array.dtype), rows.ravel(), err_msg=file)
