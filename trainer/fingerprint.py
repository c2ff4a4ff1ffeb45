"""Knowing when the user's own code has changed.

A released package stands for its version. A module of the user's, also in an editable install, stands for its source
and that of their other modules that it imports. A script or a notebook stands only for the definitions that are used.
"""

import ast
import dataclasses
import dis
import enum
import functools
import importlib.util
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from importlib import metadata
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..datasets.errors import TutelageError
from ..datasets.files import digest
from ..datasets.manifest import identity

# Our own dependencies. Their versions are in every manifest, and an environment's id has a version of its own.
_OURS = {"tutelage", "gymnasium", "ale_py", "minatar", "numpy", "torch", "builtins", *sys.stdlib_module_names}
_NO_BEHAVIOUR = {"__dict__", "__weakref__", "__doc__", "__module__", "__firstlineno__", "__static_attributes__"}
_NO_BEHAVIOUR |= {"__annotations__", "__slotnames__", "_abc_impl", "__parameters__", "__orig_bases__"}
_NO_BEHAVIOUR |= {"__annotate_func__", "__annotations_cache__"}
# How far into the attributes of a script's objects a change is seen.
_DEPTH = 12
# The source that each imported module had when it was first seen. A reload makes a new spec.
_first_seen: dict[str, tuple[ModuleSpec | None, str]] = {}


class Code(NamedTuple):
    """The code behind one environment or network."""

    modules: dict[str, str]  # the version or source hash of each
    definitions: str | None  # a hash of what a script defines
    data: str = ""

    @property
    def hash(self) -> str | None:
        """None where it is all our own dependencies'."""
        return identity(*self)[:16] if self.modules or self.definitions else None

    def require_unchanged(self) -> None:
        """On a worker, which imports these modules for itself."""
        for name, expected in self.modules.items():
            walk = _Walk()
            walk.module(name)
            if walk.modules.get(name, expected) != expected:
                raise TutelageError(f"a worker has other code for {name} than this command started with")


NO_CODE = Code({}, None)


def code_of(things: list[Any], trial: Callable[[], None] = lambda: None, also: Any = None) -> Code:
    """`trial` uses the things. A script's variables that change meanwhile, such as counters, are state, not code.

    `also` is data that belongs to the user's code, such as what they registered an environment with.
    """
    before = _Walk.of(things)
    trial()
    after = _Walk.of(things)
    steady = {name: text for name, text in before.definitions.items() if after.definitions.get(name) == text}
    return Code(before.modules, identity(steady) if steady else None, hash_of_value(also))


def hash_of_value(value: Any) -> str:
    walk = _Walk()
    return identity(walk.describe(value), walk.definitions, walk.modules)


class _Walk:
    def __init__(self) -> None:
        self.modules: dict[str, str] = {}
        self.definitions: dict[str, str] = {}
        self._seen: dict[int, Any] = {}

    @classmethod
    def of(cls, things: list[Any]) -> "_Walk":
        walk = cls()
        for thing in things:
            walk.describe(thing)
        return walk

    def describe(self, value: Any, depth: int = _DEPTH) -> str:
        """Text that changes when `value` does. The code that it leads to is noted on the way."""
        if value is None or isinstance(value, bool | int | float | complex | str | bytes | range | Path | enum.Enum):
            return repr(value)
        if isinstance(value, types.ModuleType):
            self.module(value.__name__)
            return value.__name__
        if isinstance(value, type | types.FunctionType):
            return self._definition(value)
        if isinstance(value, np.ndarray | np.generic) and value.dtype != object:
            return f"{value.dtype}{value.shape}{digest(value.tobytes())}"
        if not depth:
            return ""
        parts = [self.describe(part, depth - 1) for part in _parts(value)]
        unordered = isinstance(value, set | frozenset)
        return f"{self._definition(type(value))}{identity(sorted(parts) if unordered else parts)}"

    def _definition(self, thing: type | types.FunctionType) -> str:
        name = thing.__qualname__
        if id(thing) in self._seen:
            return name
        self._seen[id(thing)] = thing
        module = thing.__module__ or "__main__"
        if module != "__main__" and _is_importable(module):
            self.module(module)
            # What a closure holds is not in its module's source.
            for variable, value in _closure(thing):
                if module.partition(".")[0] not in _OURS:
                    self._note(f"{name}/{variable}", self.describe(value))
        elif isinstance(thing, type):
            self._note(name, str([self.describe(base) for base in thing.__bases__]))
            for attribute, value in list(vars(thing).items()):
                if attribute not in _NO_BEHAVIOUR and not attribute.startswith("__dataclass"):
                    self._note(f"{name}.{attribute}", self.describe(value))
        else:
            self._function(thing)
        return name

    def _function(self, function: types.FunctionType) -> None:
        name = function.__qualname__
        codes = list(_codes(function.__code__))
        constants = [[c for c in code.co_consts if not isinstance(c, types.CodeType)] for code in codes]
        body = [(code.co_code, code.co_names) for code in codes], constants
        self._note(name, self.describe((body, function.__defaults__, function.__kwdefaults__)))
        for variable, value in _closure(function):
            self._note(f"{name}/{variable}", self.describe(value))
        used = {used for code in codes for used in code.co_names}
        for variable in sorted(_global_names(codes) & function.__globals__.keys()):
            value = function.__globals__[variable]
            if isinstance(value, types.SimpleNamespace) or type(value).__name__ == "Namespace":
                # A script's parsed arguments hold `steps` too.
                value = {key: item for key, item in vars(value).items() if key in used} or value
            self._note(f"global {variable}", self.describe(value))
        for imported in _imported_names(codes):
            self.module(imported)

    def _note(self, name: str, text: str) -> None:
        """Lambdas share a name."""
        while self.definitions.setdefault(name, text) != text:
            name += "'"

    def module(self, name: str) -> None:
        package = name.partition(".")[0]
        if package in _OURS or name == "__main__" or name in self.modules or not (spec := _find(name)):
            return
        path = Path(spec.origin or "")
        if {"site-packages", "dist-packages"} & set(path.parts):
            self.modules[package] = _version(package)
        elif path.suffix == ".py":
            self._source(name, spec, path)
        elif path.is_file():
            self.modules[name] = digest(path.read_bytes())

    def _source(self, name: str, spec: ModuleSpec, path: Path) -> None:
        try:
            tree = ast.parse(path.read_bytes())
        except (OSError, SyntaxError) as error:
            raise TutelageError(f"cannot read the source of {name}: {error}") from None
        # Comments and layout are no part of it.
        self.modules[name] = digest(ast.unparse(tree).encode())
        if name in sys.modules:
            if name not in _first_seen or _first_seen[name][0] is not spec:
                _first_seen[name] = spec, self.modules[name]
            if _first_seen[name][1] != self.modules[name]:
                raise TutelageError(f"{path.name} has changed since it was imported; reload it, or restart Python")
        for imported in _imports(tree, spec.parent or ""):
            self.module(imported)


def _parts(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, list | tuple | set | frozenset):
        return list(value)
    if isinstance(value, slice):
        return [value.start, value.stop, value.step]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, property):
        return [value.fget, value.fset]
    if type(value).__module__.partition(".")[0] == "torch" and hasattr(value, "tolist"):
        return [value.detach().cpu().double().numpy()]
    if hasattr(value, "__wrapped__"):
        return [value.__wrapped__]
    if type(value).__module__.partition(".")[0] in sys.stdlib_module_names - {"types", "argparse"}:
        return []  # Locks, files and loggers.
    if dataclasses.is_dataclass(value):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    # A space makes its generator when it is first sampled.
    return [item for item in getattr(value, "__dict__", {}).items() if not item[0].startswith("_np_random")]


def _closure(thing: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(thing, types.FunctionType):
        for variable, cell in zip(thing.__code__.co_freevars, thing.__closure__ or (), strict=True):
            if cell != types.CellType():
                yield variable, cell.cell_contents


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


def _global_names(codes: list[types.CodeType]) -> set[str]:
    return _operands(codes, ("LOAD_GLOBAL", "LOAD_NAME"))


def _imported_names(codes: list[types.CodeType]) -> set[str]:
    return _operands(codes, ("IMPORT_NAME",)) - {""}


def _operands(codes: list[types.CodeType], operations: tuple[str, ...]) -> set[str]:
    return {one.argval for code in codes for one in dis.get_instructions(code) if one.opname in operations}


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    """Also those inside functions. A name after `from … import` may be a module too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield module
            yield from (f"{module}.{alias.name}" for alias in node.names)


def _is_importable(name: str) -> bool:
    return name.partition(".")[0] in _OURS or _find(name) is not None


def _find(name: str) -> ModuleSpec | None:
    """Without importing anything."""
    if name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None)
    parent = name.rpartition(".")[0]
    if not parent:
        return importlib.util.find_spec(name)
    above = _find(parent)
    return above and above.submodule_search_locations and PathFinder.find_spec(name, above.submodule_search_locations)  # type: ignore[return-value]


@functools.cache
def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return " ".join(metadata.version(name) for name in metadata.packages_distributions().get(package, []))
