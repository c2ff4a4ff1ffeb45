"""The user's own environments, wrappers and networks, as callables or by names that the user typed."""

import ast
import functools
import os
import pkgutil
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..datasets.errors import TutelageError, one_line
from .fingerprint import hash_of_value

NameOrCallable = str | Callable[..., Any]


def search_current_folder() -> None:
    """As with `python -m`, a file in the current folder can be imported."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())


def import_typed(name: str) -> Any:
    """A `module` or `module:attribute`. The module may also be given as `folder/file.py`."""
    search_current_folder()
    module, colon, attribute = name.strip().partition(":")
    module = module.removeprefix("./").removesuffix(".py").replace("/", ".")
    try:
        return pkgutil.resolve_name(module + colon + attribute)
    except Exception as error:
        raise TutelageError(f"cannot import {name!r}: {one_line(error)}") from error


def as_callable(given: NameOrCallable) -> Callable[..., Any]:
    """From `module:callable`, or `module:callable(key=value)` with literals for values."""
    if callable(given):
        return given
    name, bracket, rest = str(given).partition("(")
    if ":" not in name:
        raise TutelageError(f"{given!r} does not name a callable; write module:callable")
    keywords = _literal_keywords(given, rest) if bracket else {}
    found = import_typed(name)
    if not callable(found):
        raise TutelageError(f"{name} is a {type(found).__name__}, which cannot be called")
    return functools.partial(found, **keywords) if keywords else found


def _literal_keywords(given: str, text: str) -> dict[str, Any]:
    try:
        call = ast.parse(f"call({text}".strip(), mode="eval").body
        if isinstance(call, ast.Call) and isinstance(call.func, ast.Name) and not call.args:
            keywords = {keyword.arg: ast.literal_eval(_Switches().visit(keyword.value)) for keyword in call.keywords}
            if None not in keywords:
                return {str(name): value for name, value in keywords.items()}
    except (SyntaxError, ValueError):
        pass
    raise TutelageError(f"cannot read {given!r}: the brackets take key=value, with literals such as 3 or 'text'")


class _Switches(ast.NodeTransformer):
    """`true` and `false` are typed so everywhere else."""

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(node.id == "true") if node.id in ("true", "false") else node


def shown_name(function: Callable[..., Any]) -> str:
    """What would be typed for it. Where it is a script's own, that is only a description."""
    if isinstance(function, functools.partial):
        arguments = [as_literal(value) for value in function.args]
        arguments += [f"{name}={as_literal(value)}" for name, value in sorted(function.keywords.items())]
        return f"{shown_name(function.func)}({', '.join(arguments)})"
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"{named.__module__}:{named.__qualname__}"


def can_be_typed(shown: str) -> bool:
    return not shown.startswith("__main__:") and "<" not in shown


def as_literal(value: Any) -> str:
    """Text that `ast.literal_eval` turns back into `value`; failing that, <a description>."""
    text = repr(value.item() if isinstance(value, np.generic) else value)
    try:
        ast.literal_eval(text)
    except (SyntaxError, ValueError):
        return f"<{type(value).__name__} {hash_of_value(value)[:8]}>"
    return text


@contextmanager
def global_generators(seed: int) -> Iterator[None]:
    """The user's code may draw from these. They follow `seed` inside, and are afterwards as they were before."""
    before = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed % 2**32)
    # Code that has not imported torch does not draw from it.
    torch = sys.modules.get("torch")
    torch_before = torch and torch.get_rng_state()
    if torch:
        torch.default_generator.manual_seed(seed)
    try:
        yield
    finally:
        random.setstate(before[0])
        np.random.set_state(before[1])
        if torch:
            torch.set_rng_state(torch_before)
