"""A sympy formula as calls of the language's functions, with its common parts shared."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol, cast

import sympy
from sympy.core.function import AppliedUndef, UndefinedFunction

from tensorlang.errors import ArgumentError, DefinitionError

Formula = Any
Value = Any  # an element, or a Python number

_MOST_FACTORS = 64  # of a whole power that is multiplied out

# By the name of sympy's class: ours, where it differs.
_SAME = (
    "exp exp2 expm1 log log2 log10 log1p logaddexp logaddexp2 hypot fma erf erfc sign conjugate isnan isinf"
)
_ANGLES = "sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh atan2"
_FUNCTIONS = {
    **{name: name for name in f"{_SAME} {_ANGLES}".split()},
    "Abs": "abs",
    "re": "real",
    "im": "imag",
    "arg": "angle",
    "loggamma": "gammaln",
    "Mod": "remainder",
    "Sqrt": "sqrt",
    "Cbrt": "cbrt",
    "Not": "logical_not",
    "ITE": "where",
    "Equality": "equal",
    "Unequality": "not_equal",
    "Equivalent": "equal",
    "StrictLessThan": "less",
    "LessThan": "less_equal",
    "StrictGreaterThan": "greater",
    "GreaterThan": "greater_equal",
}
_CHAINS = {
    "Min": "minimum",
    "Max": "maximum",
    "minimum": "minimum",
    "maximum": "maximum",
    "And": "logical_and",
    "Or": "logical_or",
    "Xor": "logical_xor",
}
_RECIPROCALS = {"sec": "cos", "csc": "sin", "cot": "tan", "sech": "cosh", "csch": "sinh", "coth": "tanh"}
_BY_OTHERS: dict[str, Callable[..., Formula]] = {
    "UnevaluatedExpr": lambda x: x,
    "Idx": lambda label, *_: label,
    "frac": lambda x: sympy.Mod(x, 1, evaluate=False),
    "sinc": lambda x: sympy.Piecewise((sympy.sin(x) / x, sympy.Ne(x, 0)), (1, True)),
    "cosm1": lambda x: -2 * sympy.sin(x / 2) ** 2,
    "erf2": lambda x, y: sympy.erf(y) - sympy.erf(x),
    "Heaviside": lambda x, at_zero: sympy.Piecewise((0, x < 0), (at_zero, sympy.Eq(x, 0)), (1, x > 0)),
    "KroneckerDelta": lambda i, j: sympy.Piecewise((1, sympy.Eq(i, j)), (0, True)),
    "Implies": lambda a, b: ~a | b,
}


class Language(Protocol):
    """What lies above this package."""

    def call(self, name: str, *arguments: Value) -> Value: ...

    def element(self, value: Any) -> Value: ...

    def is_integer(self, value: Value) -> bool: ...

    def as_real(self, value: Value) -> Value:
        """A value that has no float type of its own, in that of the formula."""

    def applied(self, name: str, function: Any, arguments: list[Value]) -> Value: ...

    def reduced(self, name: str, axis: str, count: Value, term: Callable[[Value], Value]) -> Value: ...

    def size(self, name: str) -> Value | None: ...


def translate(formula: Formula, given: Mapping[Any, Any], language: Language) -> Value | tuple[Value, ...]:
    is_several = isinstance(formula, sympy.MatrixBase | sympy.NDimArray | sympy.Tuple | list | tuple)
    entries = list(map(_as_formula, _flattened(formula) if is_several else [formula]))
    meanings, wholes = {}, {}
    for key, value in given.items():
        if isinstance(key, str | sympy.Symbol | sympy.IndexedBase | sympy.Idx | UndefinedFunction):
            meanings[key] = value
        elif isinstance(key, sympy.Basic):  # such as f(x), whose parts need no meaning
            wholes[key] = sympy.Dummy()
            meanings[wholes[key]] = value
        else:
            raise ArgumentError(
                f"from_sympy takes sympy's symbols as keys, found {type(key).__name__}. Write {{x: A[i]}}."
            )
    shared, results = _shared(tuple(entry.xreplace(wholes) for entry in entries))
    by_name = {str(key): value for key, value in meanings.items() if not isinstance(key, sympy.Dummy)}
    translator = _Translator(language, dict(shared), by_name | meanings)
    values = tuple(map(translator.real if is_several else translator.value, results))
    return values if is_several else values[0]


def _flattened(formulas: Any) -> Iterable[Formula]:
    for entry in formulas.tolist() if hasattr(formulas, "tolist") else formulas:
        is_several = isinstance(entry, sympy.MatrixBase | sympy.Tuple | list | tuple)
        yield from _flattened(entry) if is_several else [entry]


def _as_formula(entry: object) -> Formula:
    if not isinstance(entry, sympy.Basic | int | float | complex):
        hint = " Parse it with sympy.sympify." if isinstance(entry, str) else ""
        raise ArgumentError(
            f"from_sympy takes a sympy expression or Matrix, found {type(entry).__name__}.{hint}"
        )
    return cast(Formula, entry).as_expr() if isinstance(entry, sympy.Poly) else sympy.sympify(entry)


def _shared(entries: tuple[Formula, ...]) -> Any:
    worked = [
        x.replace(lambda x: isinstance(x, sympy.Derivative), lambda x: x.doit(deep=False)) for x in entries
    ]
    if any(
        x.has(sympy.Derivative, sympy.Integral, sympy.Limit, sympy.Subs, sympy.MatrixExpr) for x in worked
    ):
        return [], worked  # which are refused as they were written
    return sympy.cse(worked, sympy.numbered_symbols(cls=sympy.Dummy))


class _Translator:
    """A shared part is translated where it is first wanted, since it may use the index of a Sum."""

    def __init__(self, language: Language, shared: dict[Formula, Formula], meanings: dict[Any, Any]) -> None:
        self.language, self.call, self.shared, self.meanings = language, language.call, shared, meanings
        self.known: dict[tuple[Formula, bool], Value] = {}
        self.wants_index = False

    def value(self, formula: Formula) -> Value:
        if (key := (formula, self.wants_index)) not in self.known:
            self.known[key] = self._value(formula)
        return self.known[key]

    def real(self, formula: Formula) -> Value:
        return self.value(formula) if self.wants_index else self.language.as_real(self.value(formula))

    def index(self, formula: Formula) -> Value:
        """A whole number, though it may be written with fractions, as `i * (i + 1) / 2` is."""
        outer, self.wants_index = self.wants_index, True
        top, bottom = self._whole(formula).replace(sympy.Mod, _without_fractions).as_numer_denom()
        is_linear = all(x.as_coeff_Mul()[1].is_Atom for x in sympy.Add.make_args(top))  # as in i / 2
        value = None if bottom == 1 or is_linear else self._quotient(top, bottom)
        value = self.value(formula) if value is None else value
        self.wants_index = outer
        return value

    def _whole(self, formula: Formula) -> Formula:
        while not self.shared.keys().isdisjoint(formula.free_symbols):
            formula = formula.xreplace(self.shared)
        return formula

    def _quotient(self, top: Formula, bottom: Formula) -> Value | None:
        """Floor division, if both are integers."""
        a, b = self.value(top), self.value(bottom)
        return a // b if self.language.is_integer(a) and self.language.is_integer(b) else None

    def _meaning(self, key: Formula) -> Any:
        found = self.meanings.get(key, self.meanings.get(str(key)))
        if found is None and (found := self.language.size(str(key))) is None:
            example = "A[i]" if isinstance(key, sympy.Symbol) else "A"
            raise DefinitionError(
                f"the formula uses {key}, which has no value. Map it, as in {{{key}: {example}}}."
            )
        return found

    def _value(self, formula: Formula) -> Value:
        name, arguments = type(formula).__name__, formula.args
        if formula in self.shared:
            return self.value(self.shared[formula])
        if formula.is_Symbol and not isinstance(formula, sympy.Indexed):
            return self.language.element(self._meaning(formula))
        if formula in (sympy.true, sympy.false) and formula.is_Boolean:
            return bool(formula)
        if (number := _number(formula)) is not None:
            return number
        if isinstance(formula, sympy.Indexed):
            indices = list(map(self.index, formula.indices))
            return self.language.applied(str(formula.base), self._meaning(formula.base), indices)
        if isinstance(formula, AppliedUndef):
            return self.language.applied(name, self._meaning(formula.func), list(map(self.value, arguments)))
        if special := getattr(self, f"_of_{name.lower()}", None):
            return special(*arguments)
        if name in _BY_OTHERS:
            return self.value(_BY_OTHERS[name](*arguments))
        if name in _RECIPROCALS:
            return 1 / self.call(_RECIPROCALS[name], self.value(*arguments))
        if name.removeprefix("a") in _RECIPROCALS:
            return self.call(f"a{_RECIPROCALS[name[1:]]}", self.call("divide", 1, self.value(*arguments)))
        if name in _CHAINS:
            return functools.reduce(functools.partial(self.call, _CHAINS[name]), map(self.value, arguments))
        if name in _FUNCTIONS:
            return self.call(_FUNCTIONS[name], *map(self.value, arguments))
        raise DefinitionError(
            f"tensorlang has no element function for sympy's {name}, in {str(self._whole(formula))[:80]}. "
            "Write it by other functions, with .doit() or .rewrite(), or give it a value in the mapping."
        )

    def _of_add(self, *terms: Formula) -> Value:
        total = None
        for term in sorted(terms, key=lambda term: (term.could_extract_minus_sign(), bool(term.is_number))):
            if total is None:
                total = self.value(term)
            else:
                total = (
                    total - self.value(-term) if term.could_extract_minus_sign() else total + self.value(term)
                )
        return total

    def _of_mul(self, *factors: Formula) -> Value:
        above, below = [], []
        scale = sympy.Mul(*(factor for factor in factors if factor.is_number))
        if scale.is_Rational and abs(scale.p) == 1 and 1 < scale.q < 2**24 and scale.q & (scale.q - 1):
            below, scale = [scale.q], sympy.Integer(scale.p)  # x / 3 is exact where x * 0.333 is not
        for factor in (each for each in factors if not each.is_number):
            if factor.is_Pow and factor.exp.is_Number and factor.exp < 0:
                below.append(self._of_pow(factor.base, -factor.exp))
            else:
                above.append(self.value(factor))
        if scale not in (1, -1) or not above:
            above.insert(0, self.value(scale))
        elif scale == -1:
            above[0] = -above[0]
        top = functools.reduce(operator.mul, above)
        return self.call("divide", top, functools.reduce(operator.mul, below)) if below else top

    def _of_pow(self, base: Formula, exponent: Formula) -> Value:
        if exponent.is_Number and exponent < 0:
            return self.call("divide", 1, self._of_pow(base, -exponent))
        x = self.value(base)
        if not (exponent.is_Rational and exponent.q <= 2 and exponent <= _MOST_FACTORS):
            y = self.value(exponent)
            is_whole = self.wants_index or not (self.language.is_integer(x) and self.language.is_integer(y))
            return self.call("pow", x if is_whole else x * 1.0, y)  # an integer has no negative powers
        factors, count = [self.call("sqrt", x)] * (exponent.q == 2), int(exponent)
        for bit in reversed(f"{count:b}"):
            factors += [x] * (bit == "1")
            x = x * x
        return functools.reduce(operator.mul, factors) if factors else 1

    def _of_floor(self, x: Formula, sign: int = 1) -> Value:
        """Of a ratio of integers it is an integer, and so it is in a subscript."""
        top, bottom = self._whole(x).as_numer_denom()
        if (whole := self._quotient(sign * top, bottom)) is not None:
            return whole if sign > 0 else -whole
        rounded = self.call("floor" if sign > 0 else "ceil", self.value(x))
        return rounded.astype("int64") if self.wants_index else rounded

    def _of_ceiling(self, x: Formula) -> Value:
        return self._of_floor(x, -1)

    def _of_piecewise(self, *pairs: Formula) -> Value:
        """Where no condition holds it is NaN, as under lambdify."""
        result = math.nan
        for value, condition in reversed([pair.args for pair in pairs]):
            if condition is sympy.true:
                result = self.value(value)
            else:
                result = self.call("where", self.value(condition), self.real(value), result)
        return result

    def _of_sum(self, term: Formula, *limits: Formula, name: str = "sum") -> Value:
        if not limits:
            return self.value(term)
        *inner, (symbol, first, last) = limits
        if any(end.has(sympy.oo, -sympy.oo) for end in (first, last)):
            raise DefinitionError(f"the {name} over {symbol} has no end. Give it one, or try .doit().")
        start = self.index(first)

        def at(step: Value) -> Value:
            within = _Translator(
                self.language, self.shared, self.meanings | {symbol: step if first == 0 else step + start}
            )
            return within._of_sum(term, *inner, name=name)

        return self.language.reduced(name, str(symbol), self.index(self._whole(last - first + 1)), at)

    def _of_product(self, term: Formula, *limits: Formula) -> Value:
        return self._of_sum(term, *limits, name="prod")


def _without_fractions(a: Formula, b: Formula) -> Formula:
    top, bottom = a.as_numer_denom()
    return sympy.Mod(top, b * bottom, evaluate=False) / bottom


def _number(formula: Formula) -> complex | None:
    if not formula.is_number or formula.has(sympy.Sum, sympy.Product):
        return None
    if formula.is_Integer and abs(formula) < 2**63:
        return int(formula)
    try:
        number = complex(formula.evalf(25))
    except TypeError:
        return None
    return number if number.imag and not math.isnan(number.imag) else number.real
