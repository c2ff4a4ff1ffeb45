"""The command line. Each command parses, calls one public function and prints; imports wait until it runs."""

import ast
import ctypes
import functools
import gc
import os
import sys
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from decimal import Decimal, InvalidOperation
from typing import Any

import click

import tutelage

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class Count(click.ParamType):
    """A whole number of any size, also as 1e6 or 1_000_000."""

    name = "N"

    def __init__(self, least: int = 1) -> None:
        self.least = least

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        with suppress(InvalidOperation):
            number = Decimal(value)
            if self.least <= number < 2**64 and number % 1 == 0:
                return int(number)
        raise click.BadParameter(f"{value!r} is not a whole number from {self.least} and below 2**64", ctx, param)


class Assignment(click.ParamType):
    """`key=value`, where the value is TOML, a Python literal, or else a bare word."""

    name = "KEY=VALUE"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple[str, Any]:
        key, equals, text = (part.strip() for part in value.partition("="))
        if not (key and equals):
            self.fail(f"it takes key=value, not {value!r}", param, ctx)
        key = key.replace("-", "_")
        with suppress(tomllib.TOMLDecodeError):
            return key, tomllib.loads(f"value = {text}")["value"]
        with suppress(SyntaxError, ValueError, TypeError):
            return key, ast.literal_eval(text)
        return key, text


class OneLineErrors(click.Group):
    """A user's mistake is one line on stderr, with no usage text or traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        from tutelage.datasets.urls import redacted

        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            raise click.UsageError(redacted(error.format_message())) from None
        except tutelage.TutelageError as error:
            raise click.ClickException(redacted(str(error))) from None
        except KeyboardInterrupt as error:
            raise click.ClickException(str(error) or "stopped") from None
        except OSError as error:
            raise click.ClickException(redacted(str(error))) from None


@click.group(cls=OneLineErrors, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="tutelage")
def main() -> None:
    """Record how teachers learn, score their histories into a curriculum, and teach students from it."""
    # What the imports make lives until the end, and looking for garbage in it takes a fifth of a short command's time.
    # So collection waits for `call`, which leaves those objects out of it.
    gc.disable()
    click.get_current_context().call_on_close(gc.enable)


def stacked(*decorators: Decorator) -> Decorator:
    return lambda function: functools.reduce(lambda inner, outer: outer(inner), reversed(decorators), function)


option = click.option
TASK = stacked(
    option("--env", metavar="NAME", help="pong, ALE/Pong-v5, MinAtar/Breakout-v1, a Gymnasium id, or module:Name."),
    option("--env-kwarg", "env_kwargs", type=Assignment(), multiple=True, help="An argument of the environment."),
    option("--wrapper", "wrappers", multiple=True, metavar="MODULE:CALLABLE", help="A wrapper, the innermost first."),
)
ROOT = option("--root", metavar="PATH_OR_URL", help="Where all is kept.  [default: $TUTELAGE_ROOT, else runs]")
SEED = option("--seed", type=Count(0), help="The first seed.  [default: 0]")
DEVICE = option("--device", help="auto, cpu, cuda or cuda:N.  [default: auto]")
JSON = option("--json", "as_json", is_flag=True, help="Print one JSON object.")
STEPS = option("--steps", type=Count(0), help="The step budget. Raising it continues finished work.")
NETWORK = option("--network", metavar="NAME", help="nature, small, or your own module:factory.  [default: nature]")
OWN_NETWORK = option("--network", metavar="MODULE:FACTORY", help="Rebuilds a network of your own.")
TEACHER_NETWORK = option("--teacher-network", metavar="MODULE:FACTORY", help="Rebuilds a live teacher of your own.")
TEACHERS = option("--teachers", type=Count(), help="How many teachers.  [default: 5]")
METHOD = option("--method", help="tutor, progress, zpd, arm, qdagger, none and others.  [default: tutor]")
SEEDS = option("--seeds", type=Count(), help="How many students.  [default: 1]")
CURRICULUM = option("--curriculum", metavar="PATH_OR_URL", help="[default: the one scored last]")
LABELLER = option("--labeller", metavar="auto|teacher|best", help="`teacher` skips the search for a better labeller.")
WEIGHTS = option("--weights", type=click.Choice(["last", "best"]), help="`best` scored highest.  [default: last]")
FRESH = option("--fresh", is_flag=True, help="Set existing results aside, and start again.")
DRY_RUN = option("--dry-run", is_flag=True, help="Print the jobs, disk and memory, and do nothing.")
SHARED = stacked(
    TASK,
    ROOT,
    option("--preset", metavar="default|thesis|demo", help="A named set of settings."),
    option("--config", metavar="FILE.toml", help="Settings, over the preset's."),
    option("--set", "assignments", type=Assignment(), multiple=True, help="One setting, over the file's."),
    SEED,
    DEVICE,
    option("--scheduler", metavar="ADDRESS", help="A Dask cluster to use in place of a local one."),
    JSON,
)


def call(function: Callable[..., Any], as_json: bool, assignments: tuple = (), **given: Any) -> None:
    """A command's own options override `--set`."""
    gc.freeze()
    gc.enable()
    given["env_kwargs"] = dict(given.get("env_kwargs", ())) or None
    typed = {name: value for name, value in given.items() if value is not None and value != ()}
    with stdout_to_stderr():
        result = function(**dict(assignments) | typed)
    result.outcome.print(as_json)


@contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """An environment may print, also from C, and stdout is for the result."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        if os.name == "posix":
            ctypes.CDLL(None).fflush(None)
        os.dup2(saved, 1)
        os.close(saved)


@main.command()
@option("--curriculum", metavar="PATH_OR_URL", help="The teachers start as its students: a next generation.")
@stacked(TEACHERS, STEPS, NETWORK, TEACHER_NETWORK, FRESH, DRY_RUN, SHARED)
def record(**given: Any) -> None:
    """Train teachers and keep their histories."""
    call(tutelage.record, **given)


@main.command()
@option("--teachers", type=Count(), help="How many teachers.  [default: all]")
@option("--lead", type=Count(0), help="Snapshots between a match and its window.  [default: 2]")
@option("--dedupe", type=Count(0), metavar="ROUNDS", help="Rounds of the thesis's simulation (§4.4).")
@stacked(LABELLER, OWN_NETWORK, DRY_RUN, SHARED)
def score(**given: Any) -> None:
    """Turn histories into a curriculum: windows, progress scores, labels."""
    call(tutelage.score, **given)


@main.command("train-student")
@stacked(CURRICULUM, METHOD, SEEDS, STEPS, NETWORK, TEACHER_NETWORK, FRESH, DRY_RUN, SHARED)
def train_student(**given: Any) -> None:
    """Stream a curriculum into new learners. With --steps 0 they learn offline only."""
    call(tutelage.train_student, **given)


@main.command()
@stacked(TEACHERS, METHOD, SEEDS, STEPS, NETWORK, LABELLER, DRY_RUN, SHARED)
def run(**given: Any) -> None:
    """Record, score, train a student beside an untaught one, and report."""
    call(tutelage.run, **given)


@main.command()
@option("--methods", metavar="A,B", help="[default: none,tutor]")
@option("--seeds", type=Count(), help="Runs of each method.  [default: 5]")
@option("--study", metavar="FILE.toml", help="Tasks, arms and settings.")
@option("--threshold", type=float, help="The score to reach.  [default: 18 on Pong, else 90% of the teacher's]")
@stacked(CURRICULUM, STEPS, NETWORK, TEACHER_NETWORK, DRY_RUN, SHARED)
def compare(**given: Any) -> None:
    """Train methods × seeds where missing, and make one table."""
    call(tutelage.compare, **given)


@main.command()
@click.argument("path", required=False)
@option("--games", type=Count(), help="How many games.  [default: 30]")
@option("--epsilon", type=click.FloatRange(0, 1), help="The chance of a random action.  [default: 0.001]")
@option("--video", is_flag=True, help="Also save a game as a GIF.")
@stacked(WEIGHTS, TASK, OWN_NETWORK, ROOT, SEED, DEVICE, JSON)
def evaluate(**given: Any) -> None:
    """Play fresh games with an agent; by default, the student that was trained last."""
    call(tutelage.evaluate, **given)


@main.command()
@click.argument("path", required=False)
@stacked(ROOT, JSON)
def inspect(**given: Any) -> None:
    """Summarise a history, a curriculum or a run, or list all in a folder."""
    call(tutelage.inspect, **given)


@main.command()
@click.argument("path")
@JSON
def verify(**given: Any) -> None:
    """Check the hash and the contents of every file."""
    call(tutelage.verify, **given)


@main.command()
@click.argument("path", required=False)
@option("--out", metavar="FOLDER", help="[default: PATH/report; for a file or URL, NAME-report]")
@stacked(TASK, OWN_NETWORK, ROOT, JSON)
def report(**given: Any) -> None:
    """Write one HTML page on a history, a curriculum, a run, or the whole root."""
    call(tutelage.report, **given)


@main.command()
@click.argument("path")
@click.argument("destination", metavar="DEST")
@option("--weights/--no-weights", default=True, help="The labeller's weights, which only a live teacher needs.")
@option("--max-size", metavar="10MB", help="Shorten every window until it fits.")
@option("--digest", is_flag=True, help="Keep only the labelled states that teach most, up to --max-size.")
@option(
    "--choice",
    metavar="WAY",
    help="How a digest's states are chosen: gap (the default), loss, progress, coverage or random.",
)
@option("--license", help="For the card.  [default: the source's, else CC-BY-4.0]")
@option("--author", help="For the card.")
@stacked(TASK, SEED, DEVICE, JSON)
def pack(**given: Any) -> None:
    """Copy a curriculum, with a card, to one .zip file, a folder or a URL."""
    call(tutelage.pack, **given)


@main.command("import")
@click.argument("source")
@option("--gives", type=click.Choice(["values", "logits", "actions"]), help="What a function or an ONNX model returns.")
@option("--steps", type=Count(), help="Steps that the agent plays.  [default: 60000]")
@stacked(LABELLER, OWN_NETWORK, SHARED)
def import_(**given: Any) -> None:
    """Take an agent as a teacher, from a file, a folder, a run or module:function; or a Minari dataset."""
    call(tutelage.import_agent, **given)


@main.command()
@click.argument("path")
@click.argument("destination", metavar="DEST")
@stacked(WEIGHTS, TASK, OWN_NETWORK, JSON)
def export(**given: Any) -> None:
    """Write an agent as DEST.onnx or as a Stable-Baselines3 DEST.zip; or a history as a Minari dataset."""
    call(tutelage.export, **given)


if __name__ == "__main__":
    main()
