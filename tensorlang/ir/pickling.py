"""Buffers and functions pickle as plain data, which has a version and takes no recursion."""

from __future__ import annotations

import copyreg

from tensorlang.ir import plain
from tensorlang.ir.expr import Buffer
from tensorlang.ir.stmt import Function

copyreg.pickle(Buffer, lambda buffer: (plain.load, (*plain.dump_buffer(buffer),)))
copyreg.pickle(Function, lambda function: (plain.load, (*plain.dump(function),)))
