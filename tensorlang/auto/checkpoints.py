"""Long recurrences that a reader takes against their sweep, as a gradient does. They get checkpoints.

So does each long recurrence that is joined to them by stages as large. Each of those stages is inlined, or
computed in the steps of its readers, so that nothing has an element for every step.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from tensorlang.arith.monotonic import never_falls
from tensorlang.auto.draft import Draft
from tensorlang.auto.normalize import LARGEST_STAGE, duplicate_for, size_of
from tensorlang.auto.setting import Setting
from tensorlang.auto.summary import summarize
from tensorlang.auto.sweeps import can_lead, dwarfs_arguments, shape_for_one_step
from tensorlang.ir.expr import Buffer, Expr, Var
from tensorlang.ir.linear import Linear
from tensorlang.ir.traverse import postorder
from tensorlang.lang.expression import Variable
from tensorlang.lowering.inline import inline_reads, inlined_body
from tensorlang.schedule.body import Body
from tensorlang.schedule.schedule import Schedule
from tensorlang.schedule.stage import Stage
from tensorlang.schedule.sweeps import lookback_of

LEAST_BYTES = 1 << 22  # fewer are not worth taking a step twice


@dataclass
class Rewound:
    clocks: dict[Stage, Var] = field(default_factory=dict)  # the axis of each that moves along the steps
    hosts: dict[Stage, Stage] = field(default_factory=dict)  # in whose steps it is computed
    apart: set[Stage] = field(default_factory=set)  # with the readers of a few fixed steps

    def shape(self, stage: Stage, setting: Setting) -> None:
        """Readers come first."""
        draft, clock = Draft(stage, summarize(inlined_body(stage), setting, {})), self.clocks[stage]
        draft.fixed = draft.take([clock])
        draft.arrange([*draft.fixed, *draft.loops.values()])
        shape_for_one_step(draft, {clock: 1})
        if host := self.hosts.get(stage):
            stage.compute_at(host, Variable(self.clocks[host]))


def rewound_sweeps(schedule: Schedule, setting: Setting) -> Rewound:
    """It takes the steps that inline, duplicate and checkpoint."""
    rewound, seen = Rewound(), set[Stage]()
    for stage in schedule.all_stages():
        if stage not in seen and stage.body.sweep and _is_long(stage, setting):
            family = _Family(schedule, setting, stage)
            seen |= family.large
            if family.has_clocks() and family.goes_back and rewound.apart.isdisjoint(family.bodies):
                family.take_steps(rewound)
    return rewound


def _is_long(stage: Stage, setting: Setting) -> bool:
    is_known = setting.is_known(stage.body.extents[stage.body.sweep[0][0]])
    size = sum(map(setting.bytes, stage.body.buffers))
    return dwarfs_arguments(stage, setting) and (size >= LEAST_BYTES or not is_known)


class _Family:
    """A recurrence, the large stages that it reads or shares a reader with, and so on, and their readers."""

    def __init__(self, schedule: Schedule, setting: Setting, first: Stage) -> None:
        self.schedule, stages = schedule, schedule.all_stages()
        near = {stage: schedule.producers(stage) for stage in stages}
        for stage in stages:
            for producer in schedule.producers(stage):
                near[producer] += [stage, *schedule.producers(stage)]

        def large_beside(stage: Stage) -> list[Stage]:
            return [x for x in near[stage] if x.body.is_in_step or dwarfs_arguments(x, setting)]

        self.large = set(postorder([first], large_beside))
        self.inlined: dict[Buffer, Body] = {}
        self.bodies: dict[Stage, Body] = {}  # of those that stay, producers first
        for stage in stages:
            if self.large.isdisjoint([stage, *schedule.producers(stage)]):
                continue
            body = inline_reads(stage.body, self.inlined.get)[0]
            is_cheap = body.can_inline and not body.is_in_step and size_of(body) <= LARGEST_STAGE
            if stage in self.large and (is_cheap or stage.inlined):
                self.inlined |= dict.fromkeys(body.buffers, body)
            else:
                self.bodies[stage] = body
        stepping = (x for x, body in self.bodies.items() if body.previous and x in self.large)
        self.clocks = {stage: schedule.recurrence_of(stage).body.sweep[0][0] for stage in stepping}
        self.goes_back = False

    def _reads(self) -> Iterator[tuple[Stage, Stage, Sequence[Expr]]]:
        """Each reader, with a large stage and the indices at which it reads that."""
        for reader, body in self.bodies.items():
            for load in body.loads:
                if (producer := self.schedule.stages.get(load.buffer)) and producer in self.large:
                    yield reader, producer, load.indices

    def has_clocks(self) -> bool:
        """Whether each reads the large ones at fixed steps, or at steps that follow one of its own axes."""
        for stage, clock in self.clocks.items():
            recurrence = self.schedule.recurrence_of(stage)
            if (
                clock not in stage.body.axes
                or recurrence not in self.large
                or not lookback_of(recurrence.body)
            ):
                return False
        while True:
            count = len(self.clocks)
            if not all(self._follows(*read) for read in self._reads()):
                return False
            if len(self.clocks) == count:
                break
        placed = [x for x, body in self.bodies.items() if x in self.large and not body.previous]
        # A step that names a reader also names the reductions that were taken out of it.
        named = (self.schedule.stages[buffer] for stage in self.bodies for buffer in stage.hoisted)
        is_tangled = any(each in self.bodies and each not in self.large for each in named)
        return all(stage in self.clocks for stage in placed) and not (placed and is_tangled)

    def _follows(self, reader: Stage, producer: Stage, indices: Sequence[Expr]) -> bool:
        body, own, axes = self.bodies[reader], self.clocks.get(reader), producer.body.axes
        if producer not in self.clocks:
            along = [n for n, index in enumerate(indices) if own in index.variables]
            if len(along) == 1 and producer.body.is_free(along[0]):
                self.clocks[producer] = axes[along[0]]
            return True
        place = indices[axes.index(self.clocks[producer])]
        moving = frozenset(var for var in place.variables if not var.is_size)
        if place.reads_memory or len(moving) > 1 or (own and moving != {own}):
            return False
        if not moving:
            return True
        (clock,) = moving
        self.clocks[reader] = clock
        rises, falls = (never_falls(Linear.of(place) * sign, moving) for sign in (1, -1))
        if producer.body.sweep:
            sweep = self.schedule.recurrence_of(reader).body.sweep if body.previous else ()
            self.goes_back |= not (rises if producer.body.sweep[0][1] == dict(sweep).get(clock, 1) else falls)
        if body.is_in_step:
            return rises or falls
        is_early = clock in body.reduce_axes and set(producer.body.buffers) & set(body.reads_around_reduction)
        return (rises or falls) and can_lead(body, moving) and not is_early

    def take_steps(self, rewound: Rewound) -> None:
        schedule = self.schedule
        for stage in (x for x in map(schedule.stages.__getitem__, self.inlined) if not x.inlined):
            stage.inline()
        hosts: dict[Stage, Stage] = {}  # the one at the root in whose steps each reads
        for stage, body in reversed(self.bodies.items()):
            if stage.inlined:
                stage.compute_root()
            if body.is_in_step:
                hosts[stage] = schedule.recurrence_of(stage)
                continue
            copies = {stage: stage}
            if stage in self.large and body.sweep:
                stage.checkpoint()
            elif stage in self.large:
                copies = self._copy_for_each_host(stage, hosts, rewound)
            hosts |= copies
            rewound.apart.update(copies)
            rewound.hosts |= {copy: host for copy, host in copies.items() if host is not copy}
            rewound.clocks |= dict.fromkeys(copies, self.clocks[stage]) if stage in self.clocks else {}

    def _copy_for_each_host(
        self, stage: Stage, hosts: Mapping[Stage, Stage], rewound: Rewound
    ) -> dict[Stage, Stage]:
        """One that a reader needs at fixed steps stays at the root."""
        readers = [x for x in hosts if not set(stage.body.buffers).isdisjoint(inlined_body(x).reads)]
        first, *others = dict.fromkeys(hosts[each] for each in readers)
        if stage.body.buffers[1:] and others:
            return {stage: stage}
        copies = {
            duplicate_for(self.schedule, stage, [x for x in readers if hosts[x] is host]): host
            for host in others
        }
        return {
            copy: host if host in rewound.clocks else copy for copy, host in (copies | {stage: first}).items()
        }
