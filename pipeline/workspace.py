"""The root under which all is kept: which folder a task has there, and the commands that lead on from it."""

import json
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from ..datasets.catalogue import KINDS, LATEST, SET_ASIDE
from ..datasets.curriculum import Curriculum
from ..datasets.errors import TutelageError, notice
from ..datasets.manifest import MANIFEST, identity, read_manifest
from ..datasets.store import Store
from ..datasets.task import Task
from ..trainer.environments import atari
from ..trainer.environments.maker import Maker, Naming, options_for, outline
from ..trainer.presets import DEFAULT_ENVIRONMENTS
from ..trainer.user_code import can_be_typed
from .execution.cluster import Cluster
from .execution.supervision import supervised
from .options import Options
from .roots import DEFAULT_ROOT, open_root

# What is typed for one stage and would mean something else in the next.
OF_ONE_STAGE = {"steps", "epsilon", "warmup_steps", "network", "method", "lead", "dedupe", "labeller"}


def folder_name(task: Task) -> str:
    """A variant has a hash of what sets it apart."""
    arguments = atari.arguments_of(task) if task.family == "atari" else task.arguments
    variant = arguments, [wrapper.partition(":")[2] for wrapper in task.wrappers]
    return task.name.lower().replace("/", "-") + (f"-{identity(variant)[:6]}" if any(variant) else "")


class Workspace:
    def __init__(self, options: Options, root: Store | None = None) -> None:
        """`root` is that of the earlier work that the user handed over."""
        self.options = options
        self.root = open_root(options.root or root)

    @contextmanager
    def cluster(self) -> Iterator[Cluster]:
        options = self.options
        with (
            supervised(options.device, options.on_metrics) as context,
            Cluster(self.root, context, options.scheduler) as cluster,
        ):
            yield cluster

    def folder(self, task: Task) -> Store:
        return self.root / folder_name(task)

    def naming_or_default(self) -> Naming:
        naming = self.options.naming
        default = DEFAULT_ENVIRONMENTS[self.options.preset or "default"]
        return Naming(default if naming.env is None else naming.env, naming.kwargs, naming.wrappers)

    def find_folder(self, shelf: str) -> tuple[Store, Task | None]:
        """Where the earlier work lies that a command continues, and its task if there is any.

        That is the named task's folder; failing that, the only one of that environment; with none named, the only one.
        """
        naming = self.options.naming
        used = {name: task for name in self.root.list() if (task := _first_task(self.root / name / shelf))}
        if naming.env is None and len({task.id for task in used.values()}) == 1:
            if len(used) == 1:
                return next((self.root / name, task) for name, task in used.items())
            wanted = None
            for task in used.values():
                wanted = wanted or _outline_as(task, naming)
        else:
            wanted = outline(self.naming_or_default()).task
        own = folder_name(wanted) if wanted else ""
        variants = [name for name, task in used.items() if not wanted or task.is_variant_of(wanted.id)]
        if own not in used and len(variants) > 1:
            choices = "; or ".join(shlex.join(options_for(used[name])) for name in variants)
            raise TutelageError(f"{self.root.name} holds {len(variants)} variants of that task; name one: {choices}")
        name = own if own in used or not variants else variants[0]
        return self.root / name, used.get(name)

    def latest_curriculum(self) -> Curriculum:
        """The one that was scored last."""
        folder, task = self.find_folder("curricula")
        if not task:
            folder, task = self.find_folder("teachers")
        try:
            latest = folder.fetch(f"curricula/{LATEST}", 256).decode(errors="replace").strip()
        except FileNotFoundError:
            latest = ""
        if not latest or not folder.exists(f"curricula/{latest}"):
            scoring = self.command(["score"], task)
            raise TutelageError(f"no curriculum in {folder.name}; run `{scoring}` first, or give --curriculum")
        return Curriculum(folder / "curricula" / latest)

    def task_options(self, task: Task | None) -> list[str]:
        """Stored data never names a module to import, so only what the user typed is repeated."""
        env = self.options.naming.env
        if task is None:
            return ["--env", env] if isinstance(env, str) else []
        return options_for(task, env.rpartition(":")[0].strip() if isinstance(env, str) else "")

    def command(self, words: Sequence[str], task: Task | None) -> str:
        """A command to type next, with those options of this one that it shares."""
        options = self.options
        given = {
            "--root": self.root.name != DEFAULT_ROOT and self.root.name,
            "--preset": options.preset,
            "--config": options.config,
            "--device": options.device != "auto" and options.device,
            "--scheduler": options.scheduler,
        }
        shared = [word for flag, value in given.items() if value for word in (flag, str(value))]
        kept = {name: value for name, value in options.typed.items() if name not in OF_ONE_STAGE}
        return shlex.join(["tutelage", *words, *self.task_options(task), *shared, *set_options(kept)])

    def evaluate_command(self, path: str, maker: Maker, factory: str | None) -> str:
        named = self.task_options(maker.task) if maker.module or maker.wrappers else []
        return shlex.join(["tutelage", "evaluate", path, *named, *network_option(factory)])


def set_options(settings: Mapping[str, Any]) -> list[str]:
    def typed(value: Any) -> str:
        if value is None or isinstance(value, str):
            return str(value).lower()
        return json.dumps(value, separators=(",", ":"), default=lambda number: number.tolist())

    return [word for name, value in settings.items() for word in ("--set", f"{name}={typed(value)}")]


def network_option(factory: str | None) -> list[str]:
    return ["--network", factory if can_be_typed(factory) else "MODULE:FACTORY"] if factory else []


def set_aside(store: Store) -> None:
    """Move a teacher or a student out of the way, to where no command looks for one."""
    moment = datetime.now(UTC).strftime("%Y%m%d-%H%M%S-%f")
    target = store.parent.parent / SET_ASIDE / f"{store.folder}-{moment}"
    store.move(target)
    notice(f"{store.folder} is set aside as {target.name}")


def _first_task(shelf: Store) -> Task | None:
    problems = []
    for name in shelf.list():
        if shelf.exists(f"{name}/{MANIFEST}"):
            try:
                return read_manifest(shelf / name, KINDS).task
            except TutelageError as error:
                problems.append(error)
    if problems:
        notice(str(problems[0]))
    return None


def _outline_as(task: Task, naming: Naming) -> Task | None:
    try:
        return outline(Naming(task.id, naming.kwargs, naming.wrappers)).task
    except TutelageError:
        return None
