"""Which runs the report treats as seeds of one experiment, and which experiments share a figure."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ...datasets.curriculum import Curriculum
from ...datasets.history import History

# More curves than this, each with its seeds and its band, cannot be told apart.
CROWDED = 6


class Experiment(NamedTuple):
    described: dict[str, Any]
    runs: list[History]


def experiments(runs: Sequence[History], curricula: Sequence[Curriculum]) -> dict[str, Experiment]:
    """Each is named by its method and by what sets it apart from others of that method."""
    manifests = {one.identity: one.manifest for one in curricula}
    found: dict[str, Experiment] = {}
    for run in runs:
        parent = "".join(run.manifest.parents)
        source = manifests.get(parent)
        described = {
            "method": run.manifest.method,
            "lead": source and source.settings.get("lead"),
            "teachers": source and len(source.teachers),
            **run.manifest.settings,
            "curriculum": parent[:8],
        }
        found.setdefault(repr(described), Experiment(described, [])).runs.append(run)
    named: dict[str, Experiment] = {}
    for one in found.values():
        rivals = [other.described for other in found.values() if other.described["method"] == one.described["method"]]
        parts = [str(one.described["method"])]
        for key, value in one.described.items():
            if len(alike := [other for other in rivals if other.get(key) == value]) < len(rivals):
                parts.append(f"{key} {value}")
                rivals = alike
        named[", ".join(parts)] = one
    return dict(sorted(named.items()))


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
        counts, baseline = Counter(methods.values()), {name for name, method in methods.items() if method == "none"}
        apart: dict[str | None, set[str]] = {}
        for name in sorted(methods.keys() - baseline):
            apart.setdefault(methods[name] if counts[methods[name]] > 2 else None, set()).add(name)
        figures += [names | baseline for names in apart.values()] or [baseline]
    return figures
