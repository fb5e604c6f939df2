"""Write the kernels that main.c calls: `python -m tests.compiler.linked.export FOLDER`.

It is no test of pytest's, since a Python under Wine cannot wait for the linker.
"""

import sys
from pathlib import Path

import numpy as np

import tensorlang as tl


def main(folder):
    weights = tl.Constant(np.float32(np.arange(96 * 80).reshape(96, 80) % 5))
    layer = tl.build(tl.Placeholder(("M", 96)) @ weights, name="layer")
    T, places, factor = tl.Placeholder("N"), tl.Placeholder("K", "int64"), tl.Placeholder(())
    sines = tl.Compute("N", lambda i: tl.sin(T[i]))
    picked = tl.Compute("K", lambda i: sines[places[i]] * factor)
    s = tl.Schedule(picked)
    s[picked].parallel(*s[picked].axes)
    lookup = tl.build(s, [T, places, factor], name="lookup")
    for kernel, name in ((layer, "layer"), (lookup, "lookup"), (lookup, "lookup")):  # it replaces its own
        kernel.export(folder / name)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
