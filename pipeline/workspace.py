"""From the shared options to a game, its folder under the root, and the user's own settings."""

import shlex
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from ..datasets.curriculum import Curriculum
from ..datasets.errors import TutelageError
from ..datasets.history import History
from ..datasets.manifest import MANIFEST
from ..datasets.store import Store
from ..datasets.task import Game
from ..trainer.environments.names import find_game, stored_game
from ..trainer.presets import GAMES, check_preset

DEFAULT_ROOT = "runs"
# Names the curriculum that `score` made last.
LATEST = "latest.txt"


def read_toml(path: str) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).expanduser().read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise TutelageError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise TutelageError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise TutelageError(f"{path} is not valid TOML: {error}") from None


def parse_assignment(text: str) -> tuple[str, Any]:
    """`key=value`, where the value is TOML or else a bare word."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise TutelageError(f"--set takes key=value, not {text!r}")
    try:
        return key.replace("-", "_"), tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key.replace("-", "_"), value


@dataclass
class Workspace:
    """The options as given; None where one was not. `options` are a command's own, such as `--steps`."""

    env: str | None = None
    root: str | None = None
    preset: str | None = None
    config: str | None = None
    assignments: tuple[str, ...] = ()
    seed: int | None = None
    device: str = "auto"
    scheduler: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.settings = (read_toml(self.config) if self.config else {}) | dict(map(parse_assignment, self.assignments))
        self.settings |= {name: value for name, value in self.options.items() if value is not None}
        env, preset, seed = (self.settings.pop(name, None) for name in ("env", "preset", "seed"))
        self.env = self.env or (env and str(env))
        self.preset_name = check_preset(str(self.preset or preset or "default").lower())
        self.first_seed = self.seed if self.seed is not None else seed or 0
        if not isinstance(self.first_seed, int) or self.first_seed < 0:
            raise TutelageError(f"the seed must be a whole number from 0, not {self.first_seed!r}")
        self.store = Store(self.root or DEFAULT_ROOT)

    @cached_property
    def game(self) -> Game:
        return find_game(self.env or GAMES[self.preset_name])

    def infer_game(self) -> None:
        """With no `--env`, a command that continues earlier work takes the only game under the root."""
        if self.env:
            return
        used = [name for name in self.store.list() if self.store.list(f"{name}/teachers")]
        if len(used) == 1 and (histories := histories_in(self.store / used[0] / "teachers")):
            self.game = stored_game(histories[0].game, histories[0].store.name)

    @property
    def folder(self) -> Store:
        return self.store / self.game.folder

    def open_curriculum(self, location: str | None) -> Curriculum:
        """The one at `location`, whose game is then the default; else the one that was scored last."""
        if location:
            curriculum = Curriculum(location)
            self.game = stored_game(curriculum.game, curriculum.name, self.env)
            return curriculum
        self.infer_game()
        try:
            latest = self.folder.fetch(f"curricula/{LATEST}", 256).decode().strip()
        except FileNotFoundError:
            raise TutelageError(
                f"no curriculum in {self.folder.name}; run `{self.command('score')}` first, or give --curriculum"
            ) from None
        return Curriculum(self.folder / "curricula" / latest)

    def evaluate_command(self, path: str) -> str:
        # Stored data never names a module to import, so the user must.
        return shlex.join(["tutelage", "evaluate", path, *(["--env", self.game.name] if ":" in self.game.name else [])])

    def command(self, *words: str) -> str:
        """A command to type next, with the shared options of this one."""
        given = {
            "--env": self.env,
            "--root": self.root and self.store.name,
            "--preset": self.preset,
            "--config": self.config,
            "--device": self.device != "auto" and self.device,
            "--scheduler": self.scheduler,
        }
        shared = [word for flag, value in given.items() if value for word in (flag, str(value))]
        return shlex.join(["tutelage", *words, *shared, *(w for text in self.assignments for w in ("--set", text))])


def histories_in(folder: Store) -> list[History]:
    """The histories or runs directly inside a folder."""
    return [History(folder / name) for name in folder.list() if folder.exists(f"{name}/{MANIFEST}")]
