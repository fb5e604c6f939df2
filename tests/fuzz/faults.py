"""Faults to plant: a file of `tensorlang/lowering`, an expression in it, and a wrong one for its place."""

FAULTS = {
    "a window never starts afresh": ("sliding", "make.le(begin, first.expr())", "make.TRUE"),
    "an aligned region gets no more room": (
        "bounds_inference",
        "make.add(span.capacity, period - 1)",
        "span.capacity",
    ),
    "a row's last vector skips an element": (
        "borders",
        "make.ge(row.element, first)",
        "make.gt(row.element, first)",
    ),
    "the interior starts in the border": ("borders", "make.ceildiv(low, grain)", "make.floordiv(low, grain)"),
    "an unrolled tail has a step too many": ("unroll", "make.lt(n, extent)", "make.le(n, extent)"),
    "a rejoined offset loses a term": ("flatten", "column.without(atom)", "Linear()"),
    "an idle lane goes one past the end": (
        "vectorize",
        "self.every_lane.greatest(form) < size",
        "self.every_lane.greatest(form) <= size",
    ),
    "a fold of odd lanes drops the last": ("vectorize", "[count - 1]", "[count - 2]"),
    "a lane that is done steps on": ("vectorize", "Select(running, new, old)", "new"),
    "the two edges of a short loop overlap": ("partition", "make.maximum(low, high)", "high"),
    "a tuple's members are updated in turn": ("produce", "len(values) > 1", "False"),
    "a recurrence keeps a step too few": ("live_steps", "back.steps + 1", "max(back.steps, 1)"),
    "a flushed sum is not cleared": ("summation", "make.const(0, partial.dtype)", "partial"),
    "a scan reads what it has yet to write": ("scans", "make.ge(lag.expr(), lanes)", "make.TRUE"),
    "a strided load reads past its end": ("shuffles", "min(start, span - width)", "start"),
    "a sum has the range of one term": ("narrow_integers", "count * max(term[1], 0)", "max(term[1], 0)"),
    "an input is replaced while it is read": (
        "in_place",
        "turns[stage] < turns[writer]",
        "turns[stage] <= turns[writer]",
    ),
    "the last gap between bands is left out": (
        "bands",
        "make.add(make.ceildiv(across.extent, bands.size), side)",
        "make.ceildiv(across.extent, bands.size)",
    ),
    "a restored ring claims older steps": ("checkpoints", "make.sub(there, self.back.steps)", "make.ZERO"),
    "a clamped tap takes its neighbour": ("gathers", "Select(there, columns[a], columns[b])", "columns[a]"),
}
