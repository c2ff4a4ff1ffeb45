"""What a long command says in a batch job's log."""

import json
import re
from collections import defaultdict

import pytest
from helpers import invoke, small

from tutelage.pipeline import display
from tutelage.pipeline.execution import context
from tutelage.pipeline.execution.context import Update


@pytest.fixture(autouse=True)
def every_update_is_logged(monkeypatch):
    monkeypatch.setattr(display, "LOG_SECONDS", 0)
    monkeypatch.setattr(context, "POLL_SECONDS", 0)


def last_line(updates_by_second, capsys):
    with display.Bars() as bars:
        for second, update in updates_by_second.items():
            bars._progress.get_time = lambda second=second: second
            bars(update)
    return capsys.readouterr().err.splitlines()[-1]


def test_time_left_is_in_hours_and_minutes(capsys):
    updates = {second: Update("teacher-0", 50 * second, 200_500, "steps", -20.0) for second in (0, 5, 10)}
    assert last_line(updates, capsys) == "teacher-0: 500/200,500 steps  level -20.0  50 steps/s  at most 1:06:40 left"


def test_jobs_that_were_done_before_promise_no_early_end(capsys):
    updates = {second: Update("scoring", 13 * second, 45, "jobs") for second in (0, 1, 2)}
    assert last_line(updates, capsys) == "scoring: 26/45 jobs"


def test_scoring_counts_the_scores_of_each_window(root):
    result = invoke("score", *small(root, gamma=0.5), "--json")
    counts = defaultdict(list)
    for window, done, total in re.findall(r"(teacher-\d, window \d+): (\S+)/(\S+) scores", result.stderr):
        counts[window, int(total.replace(",", ""))].append(int(done.replace(",", "")))
    assert sum(total for _, total in counts) == json.loads(result.stdout)["scores"]
    for (_, total), done in counts.items():
        assert done == sorted(done) and done[0] < done[-1] < total
