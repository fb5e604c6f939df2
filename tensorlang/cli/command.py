"""The `tensorlang` command: run an ONNX model, or show what it compiles to."""

from __future__ import annotations

import argparse
import os
import re
import sys
import tokenize
import types
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import ml_dtypes
import numpy as np
import numpy.typing as npt

from tensorlang import __version__
from tensorlang.api.build import build
from tensorlang.errors import ArgumentError, TensorlangError
from tensorlang.graph.graph import Graph
from tensorlang.ir.printer import label, show_shape
from tensorlang.onnx import load
from tensorlang.onnx.pointers import refuse_pointer
from tensorlang.passes.manager import run as run_passes
from tensorlang.runtime.saving import replacing, writing_to
from tensorlang.runtime.support import set_num_threads

_Array = npt.NDArray[Any]


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parse(argv)
    try:
        arguments.action(load(arguments.model, sizes=dict(arguments.size)), arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # as after `| head`; Python would complain again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (TensorlangError, MemoryError, OSError) as error:
        print(f"tensorlang: {type(error).__name__}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """Input files may follow an option, where argparse leaves them over."""
    parser = _parser()
    arguments, rest = parser.parse_known_args(argv)
    if arguments.action is _run and not any(text.startswith("-") for text in rest):
        arguments.inputs = [*arguments.inputs, *rest]
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    return arguments


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("tensorlang", description="Compile an ONNX model, and run or show it.")
    parser.add_argument("--version", action="version", version=f"tensorlang {__version__}")
    commands = parser.add_subparsers(required=True, metavar="{run,show}")
    run = commands.add_parser("run", help="run a model on arrays from files")
    show = commands.add_parser("show", help="print a model's optimized graph, or one of its kernels")
    for command, action in ((run, _run), (show, _show)):
        command.set_defaults(action=action)
        command.add_argument("model", type=Path, help="an ONNX file: binary, text or JSON")
        command.add_argument(
            "--size", type=_size, action="append", default=[], metavar="NAME=N", help="fix a named size"
        )
    run.add_argument("inputs", nargs="*", help="an .npz, NAME=FILE.npy, or .npy files in order")
    run.add_argument("-o", "--output", type=Path, help="write the outputs to this .npz, or one to this .npy")
    run.add_argument("--profile", action="store_true", help="print the time of each kernel")
    run.add_argument("--threads", type=int, help="default: every CPU")
    show.add_argument("--kernels", action="store_true", help="list the kernels, with their numbers")
    show.add_argument("--kernel", type=int, metavar="NUMBER", help="print one kernel")
    show.add_argument("--as", dest="form", choices=("loops", "llvm_ir", "assembly"), default="loops")
    return parser


def _size(text: str) -> tuple[str, int]:
    name, _, number = text.rpartition("=")
    if not name or not number.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a name and a number, such as batch=1, found {text!r}")
    return name, int(number)


def _run(graph: Graph, arguments: argparse.Namespace) -> None:
    named, unnamed = _read_inputs(arguments.inputs, [*(x.name for x in graph.inputs), *graph.fixed_inputs])
    if overridden := [name for name in graph.fixed_inputs if name in named]:
        graph = load(arguments.model, sizes=dict(arguments.size), inputs=overridden)
    inputs, names = _in_order(graph, named, unnamed), [node.name for node in graph.outputs]
    path = arguments.output
    if path and path.suffix.lower() != ".npz" and (path.suffix.lower() != ".npy" or names[1:]):
        raise ArgumentError(
            f"cannot write {', '.join(names)} to {path}. Use an .npz, or an .npy for one output."
        )
    if path and path.exists():
        _refuse_source(path, arguments)
    if arguments.threads is not None:
        set_num_threads(arguments.threads)
    model = build(graph, name=arguments.model.stem)
    made = model(*inputs)
    outputs = dict(zip(names, made if isinstance(made, tuple) else (made,), strict=True))
    for name, array in outputs.items():
        print(f"{label(name)}: {array.dtype}{show_shape(array.shape)}")
        if not path:
            print(np.array2string(array, threshold=24))
    if path:
        _write_outputs(path, outputs)
    if arguments.profile:
        print(model.profile(*inputs))


def _refuse_source(output: Path, arguments: argparse.Namespace) -> None:
    from tensorlang.onnx.files import data_paths, opened_model  # by now, onnx is known to be installed

    inputs = [_name_and_path(text)[1] for text in arguments.inputs]
    with opened_model(arguments.model) as file:
        beside = data_paths(file.model, arguments.model)
    for source in (*inputs, arguments.model, *beside):
        if os.path.exists(source) and output.samefile(source):
            raise ArgumentError(
                f"-o {output} would overwrite {source}, which this run reads. Name another file."
            )


def _write_outputs(path: Path, outputs: Mapping[str, _Array]) -> None:
    with writing_to(path), replacing(path) as [file]:
        if path.suffix.lower() == ".npy":
            (array,) = outputs.values()
            # Given a real file, NumPy writes through C, and may not notice that the last bytes failed.
            np.save(types.SimpleNamespace(write=file.write), array)
            return
        with zipfile.ZipFile(file, "w") as archive:  # `np.savez` cannot take an output named "file"
            for name, array in outputs.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)


def _name_and_path(text: str) -> tuple[str, str]:
    name, _, path = ("", "", text) if os.path.exists(text) or "=" not in text else text.partition("=")
    return name, path


def _read_inputs(listed: Sequence[str], wanted: Sequence[str]) -> tuple[dict[str, _Array], list[_Array]]:
    named: dict[str, _Array] = {}
    unnamed: list[_Array] = []
    for name, path in map(_name_and_path, listed):
        for own, array in _read_arrays(path):
            is_unnamed = own not in wanted and re.fullmatch(r"arr_\d+", own)  # of `np.savez(path, a, b)`
            if (key := name or ("" if is_unnamed else own)) in named:
                raise ArgumentError(f"the input {key!r} is given twice.")
            named.update({key: array}) if key else unnamed.append(array)
    return named, unnamed


def _in_order(graph: Graph, named: dict[str, _Array], unnamed: Sequence[_Array]) -> list[_Array]:
    """A mistake in their names shows before the wait for a compile."""
    wanted = [node.name for node in graph.inputs]
    usage = "The model takes " + (", ".join(f"{label(x.name)}: {x.type}" for x in graph.inputs) or "nothing")
    if graph.fixed_inputs:
        usage += f". An input with an initializer goes only by name, as in {graph.fixed_inputs[0]}=FILE.npy"
    if unknown := [name for name in named if name not in wanted]:
        raise ArgumentError(f"there is no input named {unknown[0]!r}. {usage}.")
    left = [name for name in wanted if name not in named]
    if len(unnamed) > len(left):
        raise ArgumentError(f"expected {len(wanted)} inputs, found {len(named) + len(unnamed)}. {usage}.")
    if missing := left[len(unnamed) :]:
        raise ArgumentError(f"the input {missing[0]!r} is missing. {usage}.")
    named |= zip(left, unnamed, strict=True)
    return [_with_its_type(named[node.name], node.dtype) for node in graph.inputs]


def _with_its_type(array: _Array, wanted: object) -> _Array:
    """NumPy saves a type that it does not know as bare bytes."""
    is_bare = array.dtype.kind == "V" and not array.dtype.names
    fits = (wanted, array.itemsize) in ((ml_dtypes.bfloat16, 2), (np.uint8, 1))
    return array.view(cast(np.dtype[Any], wanted)) if is_bare and fits else array


def _read_arrays(path: str) -> list[tuple[str, _Array]]:
    refuse_pointer(path, ArgumentError)
    try:
        with open(path, "rb") as file:
            found = np.load(file)
            return [("", found)] if isinstance(found, np.ndarray) else list(found.items())
    except OSError as error:
        raise ArgumentError(f"cannot read {path}: {error.strerror or error}.") from None
    except (ValueError, EOFError, tokenize.TokenError, zipfile.BadZipFile, zlib.error):
        raise ArgumentError(f"{path} is not a whole .npy or .npz file of numbers.") from None


def _show(graph: Graph, arguments: argparse.Namespace) -> None:
    if arguments.kernel is None and not arguments.kernels:
        print(run_passes(graph))
        return
    steps = build(graph).kernels
    if arguments.kernel is None:
        print(*(f"{number:3} {label(step.name)}" for number, step in enumerate(steps)), sep="\n")
    elif 0 <= arguments.kernel < len(steps):
        step = steps[arguments.kernel]
        print(step if arguments.form == "loops" else getattr(step.kernel, arguments.form))
    else:
        raise ArgumentError(
            f"there is no kernel {arguments.kernel}. They are numbered 0 to {len(steps) - 1}."
        )
