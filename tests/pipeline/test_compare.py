import csv
import json
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import CATCH, SMALL, cli, files_in, refusal, small
from scipy import stats

from tutelage import open_curriculum, open_history
from tutelage.pipeline.analysis import comparison
from tutelage.pipeline.analysis.statistics import Curve, measure, with_interval


def test_measures_by_hand():
    curve = Curve(np.array([0, 10, 30]), np.array([0.0, 4, 2]), np.array([5, 6, 7]))
    expected = {"reached": True, "steps_to_threshold": 10, "updates_to_threshold": 6, "area": 80 / 30, "final": 2}
    assert measure(curve, 3) == pytest.approx(expected)
    assert measure(curve, 5) == pytest.approx(
        expected | {"reached": False, "steps_to_threshold": 30, "updates_to_threshold": 7}
    )


def test_the_interquartile_mean_ignores_the_outer_quarters():
    middle, low, high = with_interval([-900, 0, 1, 2, 3, 4, 5, 70])
    assert low < middle == 2.5 < high
    assert with_interval([3]) == (3, None, None)


@pytest.mark.parametrize("seeds", [2, 3, 5, 9])
def test_the_interval_of_a_few_seeds_holds_the_truth_about_95_times_in_100(seeds):
    _, low, high = with_interval(np.random.default_rng(seeds).normal(7, 3, (4000, seeds)))
    assert 0.92 < np.mean(np.less(low, 7) & np.greater(high, 7)) < 0.98


def test_the_interval_of_three_seeds_is_students():
    assert with_interval([1, 2, 6])[1:] == pytest.approx(stats.ttest_1samp([1, 2, 6], 0).confidence_interval())


def test_compare_counts_runs_that_never_arrive_and_reuses_finished_ones(root):
    words = ["compare", "--methods", "none,tutor", *small(root, steps=240, eval_every=80, offline_updates=300)]
    alone, taught = cli(*words, "--seeds", 2)["rows"]
    assert (alone["reached"], alone["steps_to_threshold"], alone["teacher_steps"]) == (0, 240, 0)
    assert (taught["reached"], taught["teacher_steps"]) == (2, 3 * 2400)
    assert taught["updates"] == alone["updates"] + 300 and taught["area"] > alone["area"]
    before = files_in(root / "catch-v0/students")
    grown = cli(*words, "--seeds", 3)
    assert before.items() < files_in(root / "catch-v0/students").items()
    assert pq.read_table(grown["paths"][0]).to_pylist() == grown["rows"]
    assert pq.read_table(grown["paths"][2])["seed"].to_pylist() == [0, 1, 2] * 2


def test_an_interval_of_steps_never_starts_below_zero(root):
    words = ["compare", "--methods", "none", "--seeds", 2, *small(root, steps=80, eval_every=40)]
    with mock.patch.object(comparison, "with_interval", return_value=(40.0, -500.0, 580.0)):
        (row,) = cli(*words)["rows"]
    assert (row["steps_to_threshold_low"], row["final_low"]) == (0, -500)


def write_study(arms):
    teacher = "\n".join(f"{name} = {json.dumps(value)}" for name, value in SMALL.items())
    head = f'games = ["{CATCH}"]\nteachers = 3\nseeds = 1\n[teacher]\n{teacher}\n'
    head += '[settings]\nsteps = 80\neval_every = 40\nlabeller = "teacher"\n'
    Path("study.toml").write_text(head + arms)


def test_a_study_scores_each_lead_and_keeps_names_as_text(root):
    write_study('[[arms]]\nname = "=1+1"\nmethod = "zpd"\nlead = 4\nteachers = 1\n[[arms]]\nmethod = "progress"\n')
    made = cli("compare", "--study", "study.toml")
    shapes = [open_curriculum(path).manifest for path in sorted(root.glob("*/curricula/teachers-*"))]
    assert [(len(shape.teachers), shape.settings["lead"]) for shape in shapes] == [(1, 4), (3, 2)]
    assert [row["arm"] for row in made["rows"]] == ["=1+1", "progress"]
    with open(made["paths"][1]) as table:
        assert [row["arm"] for row in csv.DictReader(table)] == ["'=1+1", "progress"]


@pytest.mark.parametrize(
    ("arms", "cause"),
    [
        ('[[arms]]\nmethod = "zpd"\n[[arms]]\nmethod = "zpd"\nlead = 1', "two arms are called 'zpd'"),
        ('[[arms]]\nmethod = "zpd"\n[[arms]]\nmethod = "none"\nsteps = 9', "one budget"),
        ('[[arms]]\nmethod = "zpd"\nlaed = 1', "did you mean 'lead'"),
        ("", "arms"),
    ],
)
def test_an_unfair_or_misspelt_study_is_refused_before_any_work(arms, cause):
    write_study(arms)
    assert cause in refusal("compare", "--study", "study.toml")
    assert not Path("runs").exists()


@pytest.mark.parametrize("typed", [["--seed", 7], ["--set", "seed=7"]])
def test_the_command_line_beats_the_study_file(root, typed):
    write_study('[[arms]]\nmethod = "none"\nbatch_size = 8\n')
    Path("study.toml").write_text("seed = 3\n" + Path("study.toml").read_text())
    cli("compare", "--study", "study.toml", *typed, "--steps", 64, "--set", "batch_size=16")
    (run,) = (open_history(path).manifest for path in root.glob("*/students/*"))
    assert (run.seed, run.steps, run.settings["batch_size"]) == (7, 64, 16)


def test_a_run_with_no_curve_or_of_a_raised_budget_is_not_compared(root):
    words = small(root, steps=160)
    for budget in (80, 160):
        (continued,) = cli("train-student", "--method", "zpd", *words, "--steps", budget)["paths"]
    cli("train-student", "--method", "none", *words)
    curves = pq.read_table(
        cli("compare", "--methods", "none,zpd", "--seeds", 1, *words, "--set", "eval_every=80")["paths"][4]
    )
    assert curves["step"].to_pylist() == [0, 80, 160] * 2
    assert len(list(root.glob("*/students/zpd-*"))) == 2 and open_history(continued).manifest.continued_from == (80,)
