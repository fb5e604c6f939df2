"""The expressions that users hold: a thin wrapper that gives IR nodes Python's operators."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NoReturn, Protocol, TypeAlias

import numpy as np

from tensorlang.advice import OF_ELEMENT
from tensorlang.errors import Advising, ArgumentError, DefinitionError, user_facing
from tensorlang.ir import expr as ir
from tensorlang.ir import make
from tensorlang.ir.expr import Op
from tensorlang.ir.linear import Linear, normal_form
from tensorlang.ir.polynomial import shortened
from tensorlang.ir.traverse import rewrite
from tensorlang.ir.types import BOOL, COMPLEX128, FLOAT64, INDEX, MAX_SIZE, UINT8, DType
from tensorlang.lang import operators
from tensorlang.lang.dtypes import DTypeLike, as_dtype, public_dtype
from tensorlang.lang.promotion import Operand, cast, stored_type
from tensorlang.lang.syntax import on_arrays, on_elements
from tensorlang.mathlib.table import function_of, name_of

ExprLike: TypeAlias = "Element | complex | np.generic"
SizeLike: TypeAlias = "Expr | int | str | np.integer[Any]"

# True while the function of a Compute runs.
tracing: ContextVar[bool] = ContextVar("tracing", default=False)


class ArrayTracer(Protocol):
    """While `tl.jit` traces NumPy code, this lets a Dim do what the int that it stands for would."""

    def decide(self, condition: ir.Expr) -> bool: ...

    def constant(self, value: Any) -> Any: ...

    def apply_ufunc(self, ufunc: np.ufunc, method: str, inputs: Any, options: dict[str, Any]) -> Any: ...


array_tracer: ContextVar[ArrayTracer | None] = ContextVar("array_tracer", default=None)

_OPERATOR_UFUNCS: dict[np.ufunc, str] = {
    np.add: "__add__",
    np.subtract: "__sub__",
    np.multiply: "__mul__",
    np.divide: "__truediv__",
    np.floor_divide: "__floordiv__",
    np.remainder: "__mod__",
    np.power: "__pow__",
    np.bitwise_and: "__and__",
    np.bitwise_or: "__or__",
    np.bitwise_xor: "__xor__",
    np.left_shift: "__lshift__",
    np.right_shift: "__rshift__",
    np.less: "__lt__",
    np.less_equal: "__le__",
    np.greater: "__gt__",
    np.greater_equal: "__ge__",
    np.equal: "__eq__",
    np.not_equal: "__ne__",
}
# Element functions that are no ufuncs, each with its number of arguments.
_NUMPY_FUNCTIONS: dict[object, int] = {np.where: 3, np.clip: 3, np.angle: 1}
_NUMPY_OPERATORS = (np.reshape, np.concatenate, np.einsum, np.broadcast_to)  # with the parameters of tl.ops


_REDUCTIONS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}  # by their ufuncs


class WholeArray:
    """A value of a graph. Where one meets an expression, as in `N * x`, its own operators take over."""


def _operator(op: Op, reflected: bool = False) -> Callable[[Element, ExprLike], Expr]:
    return _method(name_of(op), functools.partial(operators.binary, op), reflected)


def _method(name: str, build: Callable[..., Operand], reflected: bool = False) -> Callable[..., Expr]:
    """One of Python's operators. On a whole Tensor it is the operator of that name."""

    def apply(self: Element, *others: Any) -> Any:
        if others and isinstance(others[0], WholeArray):
            return NotImplemented
        given = (*others, self) if reflected else (self, *others)
        return on_arrays(name, *given) if are_whole(given) else Expr(build(*map(operand, given)))

    return apply


def are_whole(operands: Sequence[object]) -> bool:
    """Whether one is a Tensor with axes, and none belongs to a single index, as `A[i]` does."""
    symbols = [each for each in operands if isinstance(each, Element)]
    return any(each.is_whole for each in symbols) and not any(each.is_indexed for each in symbols)


class Element:
    """Whatever stands for one element in an expression."""

    @property
    def is_whole(self) -> bool:
        return False

    @property
    def is_indexed(self) -> bool:
        return False

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: object, **options: object) -> Any:
        """`np.float32(2) * x` arrives here, and so does `np.exp(x)`."""
        if any(isinstance(each, WholeArray) for each in inputs):
            return NotImplemented
        is_whole, name = are_whole(inputs), function_of(ufunc)
        if name is None:
            raise DefinitionError(f"tensorlang has no function for the ufunc {ufunc.__name__}.")
        if method == "reduce" and name in _REDUCTIONS and not is_whole:
            raise DefinitionError(
                f"np.{_REDUCTIONS[name]} takes arrays, and {_brief(self)} is one element. With "
                f"k = tl.ReduceAxis(K), write tl.{_REDUCTIONS[name]}(A[i, k], axis=k)."
            )
        if method != "__call__" or options or (ufunc.signature and not is_whole):
            call = ufunc.__name__ + f".{method}" * (method != "__call__")
            raise DefinitionError(
                f"np.{call}{''.join(f' with {option}=' for option in options)} takes arrays, and "
                f"{_brief(self)} has no value until the kernel runs. Use tensorlang's own functions, such as "
                "tl.sum, and astype for another type."
            )
        if is_whole:
            return on_arrays(name, *inputs)
        if special := _OPERATOR_UFUNCS.get(ufunc):  # `==` of sizes has a truth
            return getattr(Expr(operand(inputs[0])), special)(Expr(operand(inputs[1])))
        return on_elements(name, *inputs)

    def __array_function__(self, function: Any, types: Any, given: Any, named: dict[str, Any]) -> Any:
        if not all(issubclass(each, Element | np.ndarray) for each in types):
            return NotImplemented
        if function in _NUMPY_OPERATORS and self.is_whole:
            return on_arrays(function.__name__, *given, **named)
        is_of_sizes = all(isinstance(x, Expr) and x.is_of_sizes for x in given if isinstance(x, Element))
        if _NUMPY_FUNCTIONS.get(function) != len(given) or named or is_of_sizes:
            return function._implementation(*given, **named)
        return (on_arrays if are_whole(given) else on_elements)(function.__name__, *given)

    def as_operand(self) -> Operand:
        raise NotImplementedError

    __add__, __radd__ = _operator(Op.ADD), _operator(Op.ADD, reflected=True)
    __sub__, __rsub__ = _operator(Op.SUB), _operator(Op.SUB, reflected=True)
    __mul__, __rmul__ = _operator(Op.MUL), _operator(Op.MUL, reflected=True)
    __truediv__, __rtruediv__ = _operator(Op.DIV), _operator(Op.DIV, reflected=True)
    __floordiv__, __rfloordiv__ = _operator(Op.FLOORDIV), _operator(Op.FLOORDIV, reflected=True)
    __mod__, __rmod__ = _operator(Op.MOD), _operator(Op.MOD, reflected=True)
    __and__, __rand__ = _operator(Op.AND), _operator(Op.AND, reflected=True)
    __or__, __ror__ = _operator(Op.OR), _operator(Op.OR, reflected=True)
    __xor__, __rxor__ = _operator(Op.XOR), _operator(Op.XOR, reflected=True)
    __lshift__, __rlshift__ = _operator(Op.SHL), _operator(Op.SHL, reflected=True)
    __rshift__, __rrshift__ = _operator(Op.SHR), _operator(Op.SHR, reflected=True)
    __lt__, __le__, __gt__, __ge__ = _operator(Op.LT), _operator(Op.LE), _operator(Op.GT), _operator(Op.GE)
    __pow__, __rpow__ = _method("pow", operators.power), _method("pow", operators.power, reflected=True)
    __neg__, __abs__ = _method("negative", operators.negative), _method("abs", operators.absolute)
    __invert__ = _method("bitwise_not", operators.invert)

    def __eq__(self, other: object) -> Any:
        return self._equality(Op.EQ, other)

    def __ne__(self, other: object) -> Any:
        return self._equality(Op.NE, other)

    def _equality(self, op: Op, other: object) -> Any:
        if not isinstance(other, Element | numbers.Number | np.generic):
            return NotImplemented
        if are_whole((self, other)):
            return on_arrays(name_of(op), self, other)
        result = Expr(operators.binary(op, self.as_operand(), operand(other)))
        if isinstance(other, Element) and (same := _are_same(self, other)) is not None:
            result.truth = same == (op is Op.EQ)
        return result

    def __divmod__(self, divisor: ExprLike) -> tuple[Expr, Expr]:
        return self // divisor, self % divisor

    def __rdivmod__(self, dividend: ExprLike) -> tuple[Expr, Expr]:
        return self.__rfloordiv__(dividend), self.__rmod__(dividend)

    def __pos__(self) -> Any:
        return self if self.is_whole else Expr(self.as_operand())

    @property
    def real(self) -> Any:
        return self._function("real")

    @property
    def imag(self) -> Any:
        return self._function("imag")

    def conjugate(self) -> Any:
        return self._function("conjugate")

    conj = conjugate

    def _function(self, name: str) -> Any:
        return (on_arrays if self.is_whole else on_elements)(name, self)

    @user_facing
    def astype(self, dtype: DTypeLike) -> Expr:
        """Convert. From float to integer this truncates, saturates and gives 0 for NaN."""
        return Expr(Operand(cast(self.as_operand(), as_dtype(dtype)), weak=False))

    @user_facing
    def view(self, dtype: DTypeLike) -> Expr:
        """The same bits as another type of the same width."""
        source, wanted = self.as_operand(), as_dtype(dtype)
        node = cast(source, stored_type(source))
        if node.dtype == BOOL and wanted.bits == 8:  # a bool is stored as a byte
            node = make.cast(UINT8, node)
        if node.dtype.bits != wanted.bits:
            raise DefinitionError(
                f"cannot view {node.dtype} as {wanted}: their widths differ. Use astype to convert the value."
            )
        return Expr(Operand(make.view(wanted, node), weak=False))

    def __bool__(self) -> bool:
        raise DefinitionError(
            f"{_brief(self)} has no value until the kernel runs, so Python's if, and, or, not, min and max "
            "cannot use it. Write tl.where(condition, a, b), &, |, ~, tl.minimum or tl.maximum."
        )

    def _refuse_number(self, advice: str = "") -> NoReturn:
        if isinstance(self, Expr) and self.is_of_sizes and self.node.variables:
            advice = advice or (
                "For a range, use tl.ReduceAxis, and for math, tl.sqrt and its like. An array for a call "
                "needs real sizes, which kernel.output_shapes gives."
            )
        advice = advice or (
            "Use tl.sqrt and its like for math, astype to convert, tl.Constant for a table and "
            "tl.ReduceAxis for a range."
        )
        raise DefinitionError(
            f"{_brief(self)} has no value until the kernel runs, so it is not a Python number. {advice}"
        )

    def __round__(self, digits: object = None) -> NoReturn:
        self._refuse_number("Write tl.rint(x), or tl.rint(100 * x) / 100 for two decimals.")

    def __format__(self, specification: str) -> str:
        if specification[-1:].isalpha() and specification[-1] != "s":
            self._refuse_number("To see values, give the tensor and its inputs to tl.evaluate.")
        return format(str(self), specification)

    def _refuse_key(self) -> NoReturn:
        raise DefinitionError(
            f"{_brief(self)} has no value until the kernel runs, so a set or a dict cannot look it up. "
            "Write (i == 0) | (i == 1) for a test, and tl.where or a tl.Constant for a table. For sympy's "
            "functions, use tl.from_sympy(formula, {symbol: element})."
        )

    __index__ = __int__ = __float__ = __complex__ = __trunc__ = _refuse_number


class Expr(Element, Advising):
    """One element, computed when the kernel runs."""

    _advice = OF_ELEMENT
    truth: bool | None = None  # what `bool` gives, for the few comparisons that are known already

    def __init__(self, wrapped: Operand) -> None:
        self.node, self.weak = wrapped

    def as_operand(self) -> Operand:
        return Operand(self.node, self.weak)

    @property
    def dtype(self) -> np.dtype[Any] | DType:
        return public_dtype(self.node.dtype)

    @property
    def is_indexed(self) -> bool:
        return not all(var.is_size for var in self.node.variables)

    @property
    def is_of_sizes(self) -> bool:
        return not self.node.reads_memory and not self.is_indexed

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: object, **options: object) -> Any:
        stays_a_size = ufunc in _OPERATOR_UFUNCS and all(
            isinstance(x, Expr | int | np.integer) for x in inputs
        )
        if (tracer := array_tracer.get()) and self.is_of_sizes and not stays_a_size:
            return tracer.apply_ufunc(ufunc, method, inputs, options)
        return super().__array_ufunc__(ufunc, method, *inputs, **options)

    def __bool__(self) -> bool:
        if self.truth is None and (tracer := array_tracer.get()) and self.is_of_sizes:
            return tracer.decide(self.node)
        return super().__bool__() if self.truth is None else self.truth

    def __hash__(self) -> int:
        if tracing.get() or not (isinstance(self, Variable) or self.is_of_sizes):
            self._refuse_key()  # `i in {0, 1}` would be False
        return hash(Linear.of(self.node) if is_size(self.node) else self.node)  # N + 1 equals 1 + N

    def __array__(self, *_: object, **__: object) -> np.ndarray[Any, Any]:
        """NumPy asks for this in `table[i]` and `np.interp(x, a, b)`. Sizes pass, for `np.prod(A.shape)`."""
        if not is_size(self.node):
            raise DefinitionError(
                f"{_brief(self)} has no value until the kernel runs, so NumPy cannot use it. Wrap a table "
                "in tl.Constant, and use ufuncs or tensorlang's own functions, such as tl.where and tl.sum."
            )
        boxed = np.empty((), object)
        boxed[()] = self
        return boxed

    def __matmul__(self, other: object) -> NoReturn:
        raise DefinitionError(
            f"@ multiplies whole tensors, and {_brief(self)} is one element. Use * for its product, or write "
            "tl.sum(A[i, k] * B[k, j], axis=k) with k = tl.ReduceAxis(K)."
        )

    __rmatmul__ = __matmul__

    def __getitem__(self, key: object) -> NoReturn:
        raise ArgumentError(
            f"{_brief(self)} is one element, so it takes no index. Give a tensor all its indices at once, as "
            "in A[i, j]. The function of a Recurrence gets the tensor first, and then the indices."
        )

    def __iter__(self) -> NoReturn:
        raise ArgumentError(
            f"{_brief(self)} is one value, so Python cannot loop over it or unpack it. To add up along an "
            "axis, write tl.sum(A[i, k], axis=k) with k = tl.ReduceAxis(K)."
        )

    def _sympy_(self) -> NoReturn:
        raise DefinitionError(
            f"sympy cannot use {_brief(self)} as it is. Write tl.from_sympy(formula, "
            f"{{symbol: element}}), or "
            "convert it with tl.to_sympy."
        )

    def __repr__(self) -> str:
        return repr(self.node)


class Variable(Expr):
    """A named integer: a size, a loop or a free variable."""

    node: ir.Var

    def __init__(self, node: ir.Var) -> None:
        super().__init__(Operand(node, weak=True))

    @property
    def name(self) -> str:
        return self.node.name


class Dim(Variable):
    """A size that is known only when the kernel is called. Dims of one name are one size.

    >>> N = tl.Dim("N")
    >>> A = tl.Placeholder((N,))
    >>> tl.build(tl.Compute((N - 1,), lambda i: A[i + 1] - A[i]))(np.float32([1, 4, 9]))
    array([3., 5.], dtype=float32)
    """

    @user_facing
    def __init__(self, name: str) -> None:
        super().__init__(ir.Var.size(as_name(name, "N")))


class Var(Variable):
    """A free integer variable, for expressions that are simplified, printed or given to sympy.

    With an extent, `simplify` knows that `0 <= var < extent`.

    >>> i, j = tl.Var("i"), tl.Var("j", extent=4)
    >>> tl.simplify((4 * i + j) // 4)
    i
    """

    @user_facing
    def __init__(self, name: str | None = None, extent: SizeLike | None = None) -> None:
        name = as_name(name, "v")
        if extent is None:
            super().__init__(ir.Var.fresh(name))
            return
        steps = as_extent(extent, f"the extent of {name}")
        if steps is make.ZERO:
            raise DefinitionError(
                f"{name} has no value, since its extent is 0. Give it an extent of 1 or more."
            )
        super().__init__(ir.Var.below(name, steps))

    @property
    def extent(self) -> int | Expr | None:
        return None if self.node.extent is None else public_size(self.node.extent)


def _are_same(a: Element, b: Element) -> bool | None:
    """Let `shape == (M, N)` and `k in axes` work, while `if i == j` in a Compute stays an error."""
    x, y = a.as_operand().node, b.as_operand().node
    sizes = is_size(x) and is_size(y)
    if sizes and Linear.of(x) == Linear.of(y):
        return True
    handles = all(isinstance(side, Variable) or not isinstance(side, Expr) for side in (a, b))
    return x is y if (sizes or handles) and not tracing.get() else None


def _brief(value: Element) -> str:
    text = repr(value)
    return text if len(text) <= 80 and "\n" not in text else "this expression"


def operand(value: object) -> Operand:
    if isinstance(value, Element):
        return value.as_operand()
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and value.ndim == 0):
        dtype = as_dtype(value.dtype)
        return Operand(make.const(value.item(), dtype), weak=False)
    if isinstance(value, bool):
        return Operand(make.const(value, BOOL), weak=True)
    if isinstance(value, int):
        return Operand(ir.Int(int(value)), weak=True)
    if isinstance(value, float):
        return Operand(ir.Float(float(value), FLOAT64), weak=True)
    if isinstance(value, complex):
        return Operand(ir.Complex(complex(value), COMPLEX128), weak=True)
    hint = " Wrap an array in tl.Constant and index that." if isinstance(value, np.ndarray | list) else ""
    raise DefinitionError(f"expected an expression or a number, found {type(value).__name__}.{hint}")


def as_name(name: object, default: str) -> str:
    if name is not None and not isinstance(name, str):
        raise DefinitionError(
            f"a name is a string, found {type(name).__name__}. If that is meant for another parameter, check "
            "the order of the arguments, or pass them by name."
        )
    return default if name is None else str(name)


def check_flag(value: object, name: str, function: str, is_named: bool = True) -> None:
    """Whatever is no bool was meant for another parameter, except 0 or 1 under the flag's own name."""
    is_bit = is_named and isinstance(value, int | np.integer) and value in (0, 1)
    if not isinstance(value, bool | np.bool_) and not is_bit:
        raise DefinitionError(
            f"{name} of {function} must be True or False, found {value!r}. "
            "If that is meant for another parameter, pass it by name."
        )


def as_index(value: object, role: str) -> ir.Expr:
    """An integer expression in the type of subscripts."""
    if not isinstance(value, Element | int | float | np.generic | np.ndarray):
        hint = " Write the expression itself, with no lambda." if callable(value) else ""
        raise DefinitionError(f"{role} must be an integer, found {type(value).__name__}.{hint}")
    found = operand(int(value) if isinstance(value, np.integer) else value)
    if not found.node.dtype.is_integer:
        raise DefinitionError(
            f"{role} must be an integer, found {found.node.dtype}. Divide with //, or convert with astype."
        )
    if isinstance(found.node, ir.Int) and INDEX.wrap(found.node.value) != found.node.value:
        raise DefinitionError(f"{role} is {found.node.value}, which does not fit 64 bits.")
    return cast(found, INDEX)


def is_size(node: ir.Expr) -> bool:
    return node.dtype == INDEX and not node.reads_memory and all(var.is_size for var in node.variables)


def as_extent(value: object, role: str) -> ir.Expr:
    """A number of elements or steps, folded, so that a static one is an Int."""
    node = ir.Var.size(value) if isinstance(value, str) else as_index(value, role)
    node = normal_form(rewrite(node, make.fold))
    node = shortened(node) if is_size(node) else node
    if isinstance(node, ir.Int) and not 0 <= node.value <= MAX_SIZE:
        raise DefinitionError(f"{role} must lie between 0 and 2**40, found {node.value}.")
    return node


def public_size(node: ir.Expr) -> int | Expr:
    if isinstance(node, ir.Int):
        return node.value
    return Dim(node.name) if isinstance(node, ir.Var) and node.is_size else Expr(Operand(node, weak=True))
