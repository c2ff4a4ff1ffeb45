"""The command line. Each command parses, calls one function and prints; heavy imports wait until it runs."""

import functools
from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

import click

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class Count(click.ParamType):
    """A whole number, also as 1e6 or 1_000_000."""

    name = "N"

    def __init__(self, least: int = 1) -> None:
        self.least = least

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        number = click.FLOAT.convert(value, param, ctx)
        if not number.is_integer() or number < self.least:
            self.fail(f"{value!r} is not a whole number from {self.least}", param, ctx)
        return int(number)


class OneLineErrors(click.Group):
    """A user's mistake is one line on stderr, with no usage text or traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            raise click.UsageError(error.format_message()) from None
        except Exception as error:
            if isinstance(error, resolve_name("tutelage.datasets.errors:TutelageError")):
                raise click.ClickException(str(error)) from None
            raise


@click.group(cls=OneLineErrors, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="tutelage")
def main() -> None:
    """Record how teachers learn, score their histories into a curriculum, and teach students from it."""


def stacked(*decorators: Decorator) -> Decorator:
    return lambda function: functools.reduce(lambda inner, outer: outer(inner), reversed(decorators), function)


option = click.option
ENV = option("--env", metavar="GAME", help="pong, ALE/Pong-v5, MinAtar/Breakout-v1 or any Gymnasium id.")
ROOT = option("--root", envvar="TUTELAGE_ROOT", metavar="PATH_OR_URL", help="Where all is kept.  [default: runs]")
SEED = option("--seed", type=Count(0), help="The first seed.  [default: 0]")
DEVICE = option("--device", default="auto", show_default=True, help="auto, cpu, cuda or cuda:N.")
JSON = option("--json", "as_json", is_flag=True, help="Print one JSON object.")
STEPS = option("--steps", type=Count(), help="The step budget.")
NETWORK = option("--network", type=click.Choice(["nature", "small"], case_sensitive=False), help="[default: nature]")
TEACHERS = option("--teachers", type=Count(), default=5, show_default=True, help="How many teachers.")
METHOD = option("--method", help="tutor, progress, zpd, arm, qdagger, none and others.  [default: tutor]")
SEEDS = option("--seeds", type=Count(), default=1, show_default=True, help="How many students.")
CURRICULUM = option("--curriculum", metavar="PATH_OR_URL", help="[default: the one scored last]")
DRY_RUN = option("--dry-run", is_flag=True, help="Print the tasks, disk and memory, and do nothing.")
SHARED = stacked(
    ENV,
    ROOT,
    option("--preset", metavar="default|thesis|demo", help="A named set of settings."),
    option("--config", metavar="FILE.toml", help="Settings, over the preset's."),
    option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help="One setting, over the file's."),
    SEED,
    DEVICE,
    option("--scheduler", metavar="ADDRESS", help="A Dask cluster to use in place of a local one."),
    JSON,
)
SHARED_NAMES = ("env", "root", "preset", "config", "assignments", "seed", "device", "scheduler")
SETTING_NAMES = ("steps", "network", "method", "lead", "dedupe")


def batch(function: str, as_json: bool, **given: Any) -> None:
    """Call a pipeline function that takes a workspace and a cluster."""
    from tutelage.pipeline.execution.supervision import supervised
    from tutelage.pipeline.workspace import Workspace

    shared = {name: given.pop(name) for name in SHARED_NAMES}
    workspace = Workspace(**shared, options={name: given.pop(name) for name in SETTING_NAMES if name in given})
    with supervised(workspace) as cluster:
        outcome = resolve_name(f"tutelage.pipeline.{function}")(workspace, cluster, **given)
    outcome.print(as_json)


def plain(function: str, as_json: bool, **given: Any) -> None:
    resolve_name(f"tutelage.pipeline.{function}")(**given).print(as_json)


@main.command()
@stacked(TEACHERS, STEPS, NETWORK, DRY_RUN, SHARED)
def record(**given: Any) -> None:
    """Train teachers and keep their histories."""
    batch("commands:record", **given)


@main.command()
@option("--teachers", type=Count(), help="How many teachers.  [default: all]")
@option("--lead", type=Count(0), help="Snapshots between a match and its window.  [default: 2]")
@option("--dedupe", type=Count(0), metavar="ROUNDS", help="Rounds of the thesis's simulation (§4.4).")
@option("--network", "factory", metavar="MODULE:FACTORY", help="Rebuilds snapshots of your own architecture.")
@stacked(DRY_RUN, SHARED)
def score(**given: Any) -> None:
    """Turn histories into a curriculum: windows, scores, labels."""
    batch("commands:score", **given)


@main.command("train-student")
@stacked(CURRICULUM, METHOD, SEEDS, STEPS, NETWORK, DRY_RUN, SHARED)
def train_student(**given: Any) -> None:
    """Stream a curriculum into new learners."""
    batch("commands:train_student", **given)


@main.command()
@stacked(TEACHERS, METHOD, SEEDS, STEPS, NETWORK, DRY_RUN, SHARED)
def run(**given: Any) -> None:
    """Record, score, train a student beside an untaught one, and report."""
    batch("commands:run", **given)


@main.command()
@option("--methods", metavar="A,B", help="[default: none,tutor]")
@option("--seeds", type=Count(), help="Runs of each method.  [default: 5]")
@option("--study", metavar="FILE.toml", help="Games, arms and settings.")
@option("--threshold", type=float, help="The score to reach.  [default: 18 on Pong, else 90% of the teacher's]")
@stacked(CURRICULUM, STEPS, NETWORK, DRY_RUN, SHARED)
def compare(**given: Any) -> None:
    """Train methods × seeds where missing, and make one table."""
    batch("compare:compare", **given)


@main.command()
@click.argument("path")
@option("--games", type=Count(), default=30, show_default=True, help="How many games.")
@option("--epsilon", type=click.FloatRange(0, 1), default=0.001, show_default=True, help="Chance of a random action.")
@option("--video", is_flag=True, help="Also save the first game as an animation.")
@stacked(ENV, SEED, DEVICE, JSON)
def evaluate(**given: Any) -> None:
    """Play fresh games with a run's or history's final weights."""
    plain("evaluate:evaluate", **given)


@main.command()
@click.argument("path")
@JSON
def inspect(**given: Any) -> None:
    """Summarise a history, a curriculum, a run, or all in a folder."""
    plain("analysis.inspection:inspect", **given)


@main.command()
@click.argument("path")
@JSON
def verify(**given: Any) -> None:
    """Check the size and hash of every file."""
    plain("analysis.inspection:verify", **given)


@main.command()
@click.argument("path", required=False)
@option("--out", metavar="FOLDER", help="[default: PATH/report; for a file or URL, NAME-report]")
@stacked(ROOT, JSON)
def report(**given: Any) -> None:
    """Write one HTML page on a history, a curriculum, a run, or the whole root."""
    plain("analysis.report:report", **given)


@main.command()
@click.argument("path")
@click.argument("destination", metavar="DEST")
@option("--weights/--no-weights", default=True, help="The teacher's weights, which only live advice needs.")
@option("--max-size", metavar="10MB", help="Shorten every window until it fits.")
@option("--license", default="CC-BY-4.0", show_default=True, help="For the card.")
@JSON
def pack(**given: Any) -> None:
    """Copy a curriculum, with a card, to one .zip file, a folder or a URL."""
    plain("exchange.packing:pack", **given)


@main.command("import")
@click.argument("path")
@option("--steps", type=Count(), help="Steps that an imported DQN plays.  [default: 60000]")
@SHARED
def import_(**given: Any) -> None:
    """Take an SB3 or CleanRL DQN as a teacher, or a Minari dataset as a history."""
    batch("exchange.importing:import_", **given)


@main.command()
@click.argument("path")
@click.argument("destination", metavar="DEST")
@JSON
def export(**given: Any) -> None:
    """Write a history as a lossless Minari dataset."""
    plain("exchange.minari_io:export", **given)


if __name__ == "__main__":
    main()
