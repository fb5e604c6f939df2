"""Random indices and conditions, as text for `claims.py`. They lean to the shapes that lowering makes."""

import random

_NUMBERS = (1, 2, 2, 3, 4, 4, 6, 8, 12, 16, 0, -1, -2, -3, -8)


def example(seed, is_linear):
    """Unless `is_linear`, factors and divisors vary too, and the solver may not decide."""
    maker = _Maker(random.Random(seed), is_linear)
    subject = maker.index(maker.rng.choice([2, 3, 3, 4])) if seed % 3 else maker.condition(2)
    return f"{subject} if {maker.condition(1)}" if maker.rng.random() < 0.3 else subject


class _Maker:
    def __init__(self, rng, is_linear):
        self.rng, self.is_linear = rng, is_linear
        self.made = rng.sample("MNxyiijjk", 3)  # parts come again, since most rules need two that are equal

    def index(self, depth):
        rng = self.rng
        if depth <= 0 or rng.random() < 0.1:
            return rng.choice(self.made) if rng.random() < 0.95 else f"index({self.data(3)})"
        forms = ["({a} + {b})", "({a} - {b})", "({a} + {n})", "({n} * {a} + {b})", "({n} - {a})"]
        forms += ["({a} // {n})", "({a} % {n})"] * 2 + ["({n} * ({a} // {n}) + {b} % {n})"]
        forms += ["min({a}, {b})", "max({a}, {b})", "min({n}, {a})", "max({a}, {n})", "where({c}, {a}, {b})"]
        if not self.is_linear:
            forms += ["({a} * {v})", "({a} * {v} + {b})", "({a} // {v})", "({a} % {v})"]
        form = rng.choice(forms)
        a, b = self.index(depth - 1), self.index(depth - 2)
        condition = self.condition(0) if "{c}" in form else ""
        varying = rng.choice(["N", "N", "M", "(N + 1)", rng.choice(self.made[:3])])
        self.made.append(form.format(a=a, b=b, c=condition, n=rng.choice(_NUMBERS), v=varying))
        return self.made[-1]

    def condition(self, depth):
        rng = self.rng
        if depth and rng.random() < 0.4:
            joined = f"({self.condition(depth - 1)} {rng.choice('&&|')} {self.condition(depth - 1)})"
            return "~" * (rng.random() < 0.2) + joined
        other = self.index(depth) if rng.random() < 0.6 else rng.choice(_NUMBERS)
        return f"({self.index(depth + 1)} {rng.choice(['<', '<=', '>', '>=', '==', '!='])} {other})"

    def data(self, depth):
        rng = self.rng
        if not depth:
            return rng.choice(["u", "s", "uint8(j)", "int16(s)"])
        forms = [
            "({} + {})",
            "({} - {})",
            "({} * {})",
            "({} // {})",
            "({} % {})",
            "min({}, {})",
            "max({}, {})",
        ]
        forms += ["abs({})", "(-{})", "({} >> 2)", "int8({})", "uint8({})", "int16({})"]
        return rng.choice(forms).format(self.data(rng.randrange(depth)), rng.choice([*_NUMBERS, 100]))
