"""What is imported only on first use, so that a kernel from the cache starts quickly."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Mapping, Sequence
from types import ModuleType

from tensorlang.advice import OF_MODULES, OF_PACKAGE
from tensorlang.errors import unknown_name, user_facing


def _unknown(package: ModuleType, name: str) -> AttributeError:
    advice = OF_PACKAGE
    if not name.startswith("_") and name not in advice:
        modules = {each: getattr(package, each).__all__ for each in ("random", "passes", "ops")}
        advice = {own: f"Write tl.{module}.{own}." for module, names in modules.items() for own in names}
    return unknown_name(f"module {package.__name__!r}", name, advice, vars(package).get("__all__", ()))


def _give_advice(module: ModuleType, advice: Mapping[str, str]) -> None:
    @user_facing
    def missing(name: str) -> object:
        raise unknown_name(f"module {module.__name__!r}", name, advice, vars(module).get("__all__", ()))

    vars(module).setdefault("__getattr__", missing)


def import_on_use(package: str, modules: Sequence[str], names: Mapping[str, str]) -> None:
    """`modules` are the package's own. `names` gives the module, within the package, of each other name."""

    class Package(ModuleType):
        @user_facing
        def __getattr__(self, name: str) -> object:
            if name not in modules and name not in names:
                raise _unknown(self, name)
            module = importlib.import_module(f"{package}.{names.get(name, name)}")
            return vars(self).setdefault(name, getattr(module, name) if name in names else module)

        def __setattr__(self, name: str, value: object) -> None:
            """Importing the module `jit` must not hide the function `jit`."""
            if name in modules and isinstance(value, ModuleType):
                _give_advice(value, OF_MODULES.get(name, {}))
            if name not in names or not isinstance(value, ModuleType):
                super().__setattr__(name, value)

        def __reduce__(self) -> tuple[object, ...]:
            """cloudpickle knows how to send a module, but not one of another class."""
            return importlib.import_module, (package,)

        def __dir__(self) -> list[str]:
            return sorted({*super().__dir__(), *modules, *names})

    sys.modules[package].__class__ = Package
