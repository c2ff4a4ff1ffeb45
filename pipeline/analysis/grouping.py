"""Which runs the report treats as seeds of one experiment, and which experiments share a figure."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ...datasets.architecture import Own
from ...datasets.curriculum import Curriculum
from ...datasets.history import History
from ...datasets.sampling import Sampling
from ...datasets.steps import ReturnRule
from ...trainer.settings import Learning, Teaching, with_implied

# More curves than this, each with its seeds and its band, cannot be told apart.
CROWDED = 6


class Experiment(NamedTuple):
    described: dict[str, Any]
    runs: list[History]


def experiments(
    runs: Sequence[History], curricula: Sequence[Curriculum], arms: Mapping[str, str]
) -> dict[str, Experiment]:
    """Each is named as a study named it, by its runs' folders; or by its method and what sets it apart."""
    manifests = {one.identity: one.manifest for one in curricula}
    found: dict[str, Experiment] = {}
    for run in runs:
        manifest = run.manifest
        parent = "".join(manifest.parents)
        source = manifests.get(parent)
        groups = (Learning, Sampling, Teaching) if parent else (Learning, ReturnRule)
        own = manifest.architecture.factory if isinstance(manifest.architecture, Own) else None
        described = {
            "method": manifest.method,
            "lead": source and source.settings.get("lead"),
            "teachers": source and len(source.teachers),
            **with_implied(manifest.settings, *groups),
            **({"network": own} if own else {}),
            "continued from": list(manifest.continued_from) or None,
            "curriculum": parent[:8] or None,
        }
        found.setdefault(repr(described), Experiment(described, [])).runs.append(run)
    named: dict[str, Experiment] = {}
    for one in found.values():
        given = next((arms[run.store.folder] for run in one.runs if run.store.folder in arms), None)
        name = given if given and given not in named else _own_name(one, list(found.values()))
        while name in named:
            name += "′"
        named[name] = one
    return dict(sorted(named.items()))


def _own_name(one: Experiment, everyone: Sequence[Experiment]) -> str:
    rivals = [other.described for other in everyone if other.described["method"] == one.described["method"]]
    parts = [str(one.described["method"])]
    for key, value in one.described.items():
        if len(alike := [other for other in rivals if other.get(key) == value]) < len(rivals):
            parts.append(f"{key} {value}")
            rivals = alike
    return ", ".join(parts)


def differences(named: Mapping[str, Experiment]) -> list[dict[str, Any]]:
    """One row for each setting that differs between experiments that have it, with each one's value."""
    keys = dict.fromkeys(key for one in named.values() for key in one.described)
    rows = []
    for key in keys:
        values = {name: one.described.get(key) for name, one in named.items()}
        if len({repr(one.described[key]) for one in named.values() if key in one.described}) > 1:
            shown = {name: str(value) if isinstance(value, list) else value for name, value in values.items()}
            rows.append({"setting": key, **shown})
    return rows


def facets(named: Mapping[str, Experiment]) -> list[set[str]]:
    """The experiments of each figure.

    A crowd is split by network and budget. A method with several variants there, such as leads, gets a figure of its
    own; the untaught baseline is in each.
    """
    if len(named) <= CROWDED:
        return [set(named)]
    split: dict[tuple, dict[str, str]] = {}
    for name, (described, _) in named.items():
        split.setdefault((described.get("network"), described.get("steps")), {})[name] = described["method"]
    figures = []
    for methods in split.values():
        counts = Counter(methods.values())
        baseline = {name for name, method in methods.items() if method == "none"}
        apart: dict[str | None, set[str]] = {}
        for name in sorted(methods.keys() - baseline):
            apart.setdefault(methods[name] if counts[methods[name]] > 2 else None, set()).add(name)
        figures += [names | baseline for names in apart.values()] or [baseline]
    return figures
