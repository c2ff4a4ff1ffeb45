"""What the user gave a command: keyword arguments, over a config file."""

import os
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ..datasets.errors import TutelageError, did_you_mean, notice
from ..datasets.store import Location
from ..trainer.environments.maker import Naming
from ..trainer.presets import AFTER_STUDY, METHODS, check_preset, method_of
from ..trainer.settings import Settings
from ..trainer.user_code import NameOrCallable

BUILT_IN_NETWORKS = ("nature", "small")
TABLES = ("teacher", "student")


def read_toml(path: Location) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).expanduser().read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise TutelageError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise TutelageError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise TutelageError(f"{path} is not valid TOML: {error}") from None


def whole_number(name: str, value: Any, least: int = 1) -> int:
    is_whole = isinstance(value, int | np.integer) or (
        isinstance(value, float) and abs(value) < 2**53 and value % 1 == 0
    )
    if isinstance(value, bool) or not is_whole or not least <= value < 2**64:
        raise TutelageError(f"{name} must be a whole number from {least} and below 2**64, not {value!r}")
    return int(value)


def naming_of(env: Any = None, env_kwargs: Any = None, wrappers: Any = None) -> Naming:
    if not isinstance(env_kwargs, Mapping | None):
        raise TutelageError(f"env_kwargs must be a table of names and values, not {env_kwargs!r}")
    if wrappers is not None and not isinstance(wrappers, list | tuple):
        wrappers = [wrappers]
    return Naming(env, dict(env_kwargs or {}), wrappers)


def own_network(network: NameOrCallable | None) -> NameOrCallable | None:
    """None for the name of one of ours."""
    if isinstance(network, str) and ":" not in network:
        if network.lower() not in BUILT_IN_NETWORKS:
            raise TutelageError(f"unknown network {network!r}; there are nature, small, and your own module:factory")
        return None
    return network


@dataclass(frozen=True)
class Options:
    """None stands where nothing was given."""

    naming: Naming = field(default_factory=Naming)
    root: Location | None = None
    preset: str | None = None
    config: Location | None = None
    seed: int | None = None
    device: str = "auto"
    scheduler: str | None = None
    on_metrics: Callable[[dict[str, Any]], Any] | None = None
    # Settings, from the weakest to the strongest. Each may also hold a `network` of the user's own.
    shared: Mapping[str, Any] = field(default_factory=dict)
    tables: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    typed: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Options":
        typed = dict(given)
        config = typed.pop("config", None)
        shared = read_toml(config) if config else {}

        def take(name: str) -> Any:
            in_file = shared.pop(name, None)
            value = typed.pop(name, None)
            return in_file if value is None else value

        in_file = naming_of(shared.pop("env", None), shared.pop("env_kwargs", None), shared.pop("wrappers", None))
        naming = naming_of(typed.pop("env", None), typed.pop("env_kwargs", None), typed.pop("wrappers", None))
        preset = take("preset")
        seed = take("seed")
        options = cls(
            naming=naming.over(in_file),
            root=typed.pop("root", None),
            preset=None if preset is None else check_preset(str(preset).lower()),
            config=config and os.fspath(config),
            seed=None if seed is None else whole_number("the seed", seed, 0),
            device=str(typed.pop("device", None) or "auto"),
            scheduler=typed.pop("scheduler", None),
            on_metrics=typed.pop("on_metrics", None),
            tables={name: shared.pop(name) for name in TABLES if isinstance(shared.get(name), dict)},
            shared=shared,
            # None is a value only for the settings that can be switched off.
            typed={name: value for name, value in typed.items() if value is not None or _may_be_none(name)},
        )
        for layer in (options.shared, *options.tables.values(), options.typed):
            for name in layer.keys() - Settings.model_fields.keys():
                raise TutelageError(f"unknown setting {name!r}{did_you_mean(name, Settings.model_fields)}")
        return options

    def for_teachers(self) -> dict[str, Any]:
        return {**self.shared, **self.tables.get("teacher", {}), **self.typed}

    def for_students(self, preset: str, table: str = "student") -> dict[str, Any]:
        """What a file says to all is not meant to make a student that has studied explore as a new teacher does."""
        own = {**self.tables.get(table, {}), **self.typed}
        shared = dict(self.shared)
        method = method_of(preset, shared | own)
        for name in AFTER_STUDY:
            if name in shared and name in METHODS[method] and name not in own:
                del shared[name]
                notice(f"{method} keeps its own {name}; to change that, set it under [{table}] or with --set")
        return shared | own


def split_network(own: Mapping[str, Any]) -> tuple[dict[str, Any], NameOrCallable | None]:
    """The settings, and the user's own network if `own` names one."""
    factory = own_network(own.get("network"))
    return {name: value for name, value in own.items() if name != "network" or factory is None}, factory


def _may_be_none(name: str) -> bool:
    return name not in Settings.model_fields or type(None) in getattr(
        Settings.model_fields[name].annotation, "__args__", ()
    )
