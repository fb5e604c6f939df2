"""A suite is a module with `rows()`, what to measure, and `report(outcomes, threads)`, its Markdown."""

from benchmarks.suites import auto, jit, math, matmul, models, scaling, scheduled, unseen

SUITES = {
    "scheduled": scheduled,
    "math": math,
    "auto": auto,
    "matmul": matmul,
    "unseen": unseen,
    "scaling": scaling,
    "models": models,
    "jit": jit,
}
