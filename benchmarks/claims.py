"""The papers' comparisons, as differences in area between arms of `examples/studies/minatar-papers.toml`.

python benchmarks/claims.py docs/results/minatar-papers/runs.csv [MORE_SEEDS.csv ...]
"""

import csv
import sys
from collections import defaultdict
from pathlib import Path

from scipy import stats

from tutelage.pipeline.analysis.statistics import interquartile_mean

# Each is a sum of arms that the papers expect to be positive.
COMPARISONS = [
    "lead 2 − none",
    "lead 2 − lead 1",
    "lead 2 − lead 4",
    "lead 2 − lead 8",
    "uniform − lead 1",
    "uniform − best",
    "uniform − random",
    "progress − uniform",
    "progress − shuffled",
    "advice − none",
    "arm − advice",
    "advice, small − none, small",
    "arm, small − advice, small",
    "arm, small − none, small − arm + none",
]


def difference(areas, comparison):
    """Of interquartile means, with a 95% interval from resampling each arm's seeds; bold where that excludes 0."""
    terms = comparison.replace(" − ", " + −").split(" + ")

    def total(*samples, axis=-1):
        signs = (-1 if term.startswith("−") else 1 for term in terms)
        return sum(sign * interquartile_mean(sample, axis) for sign, sample in zip(signs, samples, strict=True))

    samples = [list(areas[term.removeprefix("−")].values()) for term in terms]
    low, high = stats.bootstrap(samples, total, method="percentile", rng=0).confidence_interval
    text = f"{total(*samples):+.2f} [{low:+.2f}, {high:+.2f}]".replace("-", "−")
    return f"**{text}**" if low * high > 0 else text


games = defaultdict(lambda: defaultdict(dict))
for path in sys.argv[1:]:
    for run in csv.DictReader(Path(path).read_text().splitlines()):
        games[run["game"]][run["arm"]][run["seed"]] = float(run["area"])
print("| difference in area |", " | ".join(games), "|\n" + "|---" * (len(games) + 1) + "|")
for comparison in COMPARISONS:
    print(f"| {comparison} |", " | ".join(difference(areas, comparison) for areas in games.values()), "|")
