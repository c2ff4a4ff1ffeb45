"""Differences between the arms of a study. It gives each comparison below whose arms are in the tables.

python benchmarks/claims.py docs/results/minatar-papers/runs.csv [MORE_SEEDS.csv ...] [--measure area|final]
"""

import argparse
import csv
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy import stats

from tutelage.pipeline.analysis.statistics import BOOTSTRAP_SEEDS, interquartile_mean

# Each is a sum of arms that the papers, or we, expect to be positive.
COMPARISONS = [
    "lead 2 − none",
    "lead 2 − lead 0",
    "lead 2 − lead 1",
    "lead 2 − lead 4",
    "lead 2 − lead 8",
    "uniform − lead 1",
    "uniform − best",
    "uniform − random",
    "progress − uniform",
    "progress − shuffled",
    "five uniform − lead 2",
    "five by progress − five uniform",
    "advice − none",
    "arm − advice",
    "advice, small − none, small",
    "arm, small − advice, small",
    "arm, small − none, small − arm + none",
    "tutor − none",
    "tutor − arm",
    "tutor − qdagger",
]


def terms_of(comparison):
    """Each arm's sign, by its name."""
    terms = comparison.replace(" − ", " + −").split(" + ")
    return {term.removeprefix("−"): -1 if term.startswith("−") else 1 for term in terms}


def bootstrapped(samples, signs):
    """Of interquartile means, resampling each arm's seeds."""

    def total(*samples, axis=-1):
        return sum(sign * interquartile_mean(sample, axis) for sign, sample in zip(signs, samples, strict=True))

    return total(*samples), *stats.bootstrap(samples, total, method="percentile", rng=0).confidence_interval


def welch(samples, signs):
    """Of means, with the Welch-Satterthwaite degrees of freedom."""
    estimate = np.dot(signs, [np.mean(sample) for sample in samples])
    seeds = np.array([len(sample) for sample in samples])
    variances = np.array([np.var(sample, ddof=1) for sample in samples]) / seeds
    freedom = variances.sum() ** 2 / (variances**2 / (seeds - 1)).sum()
    return estimate, *stats.t.interval(0.95, freedom, estimate, np.sqrt(variances.sum()))


def difference(arms, comparison):
    """With a 95% interval, unless an arm has one seed; bold where that excludes 0."""
    terms = terms_of(comparison)
    samples = [list(arms[arm].values()) for arm in terms]
    signs = list(terms.values())
    seeds = min(map(len, samples))
    if seeds == 1:
        return f"{np.dot(signs, [np.mean(sample) for sample in samples]):+.2f}".replace("-", "−")
    estimate, low, high = (bootstrapped if seeds >= BOOTSTRAP_SEEDS else welch)(samples, signs)
    text = f"{estimate:+.2f} [{low:+.2f}, {high:+.2f}]".replace("-", "−")
    return f"**{text}**" if low * high > 0 else text


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("tables", nargs="+", type=Path)
    parser.add_argument("--measure", choices=["area", "final"], default="area")
    given = parser.parse_args()
    games = defaultdict(lambda: defaultdict(dict))
    for table in given.tables:
        for run in csv.DictReader(table.read_text().splitlines()):
            games[run["game"]][run["arm"]][run["seed"]] = float(run[given.measure])
    print(f"| difference in {given.measure} |", " | ".join(games), "|\n" + "|---" * (len(games) + 1) + "|")
    for comparison in COMPARISONS:
        if all(terms_of(comparison).keys() <= arms.keys() for arms in games.values()):
            print(f"| {comparison} |", " | ".join(difference(arms, comparison) for arms in games.values()), "|")
