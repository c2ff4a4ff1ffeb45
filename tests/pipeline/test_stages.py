"""The stage table against a plain, live implementation of the thesis's Algorithm 3."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import cli, load_network, small

from tutelage import open_curriculum, open_history
from tutelage.datasets.stages import Pick, match_changes, scorers, window_span
from tutelage.pipeline.curriculum import plan


def nearest(levels, level):
    known = [(abs(own - level), -own, index) for index, own in enumerate(levels) if own is not None]
    return min(known)[2]


@pytest.mark.parametrize("seed", range(20))
def test_the_table_matches_the_nearest_snapshot_at_every_level(seed):
    rng = np.random.default_rng(seed)
    teachers = [[None] * rng.integers(3) + (rng.integers(-9, 9, rng.integers(1, 9)) / 2).tolist() for _ in range(4)]
    table = match_changes(teachers)
    for level in np.arange(-6, 6, 0.125):
        matches = {t: match for low, moved in table if low is None or low <= level for t, match in moved.items()}
        assert list(matches.values()) == [nearest(levels, level) for levels in teachers]


class LiveTeacher:
    """Reads a history through the public API only, and scores one sample at a time."""

    def __init__(self, path):
        self.history = history = open_history(path)
        self.steps = history.transitions()
        self.snapshots = [snapshot.step for snapshot in history.manifest.snapshots]
        games = history.episodes.to_pylist()
        self.levels = [np.mean([g["score"] for g in games if g["end_step"] <= step][-32:]) for step in self.snapshots]
        self.networks = [load_network(history, history.snapshot(i)).double() for i in range(len(self.snapshots))]

    def window(self, match, lead):
        start = min(self.snapshots[min(match + lead, len(self.snapshots) - 1)] - 200, 2400 - 400)
        return np.arange(start, start + 400)

    def score(self, match, owner, row, n_step, gamma=0.99):
        steps = owner.steps
        network = self.networks[match]
        target = 0.0
        for k in range(n_step):
            at = row + 8 * k
            target += gamma**k * steps.reward[at]
            if steps.terminated[at] or steps.truncated[at]:
                break
        if not steps.terminated[at]:
            target += gamma ** (k + 1) * network(torch.tensor(steps.next_obs[at][None])).max().item()
        loss = ((network(torch.tensor(steps.obs[row][None]))[0, steps.action[row]] - target) / network.unit) ** 2
        # θ*, with its head in the snapshot's unit of value.
        last = copy.deepcopy(self.networks[-1])
        for weight in last.head.parameters():
            weight.data *= last.unit / network.unit
        gradient = torch.cat([g.flatten() for g in torch.autograd.grad(loss, list(network.parameters()))])
        now, final = (torch.nn.utils.parameters_to_vector(n.parameters()) for n in (network, last))
        return ((now - final) @ gradient / (now - final).norm()).item()


@pytest.mark.parametrize(("count", "lead"), [(3, 2), (1, 1)])
def test_a_curriculum_serves_what_live_algorithm_3_would_at_every_level(root, count, lead):
    exact = small(root, precision="float32")
    curriculum = open_curriculum(cli("score", "--teachers", count, "--lead", lead, *exact)["paths"][0])
    teachers = [LiveTeacher(root / f"catch-v0/teachers/teacher-{i}") for i in range(count)]
    sampler = curriculum.sampler()
    seen = set()
    for level in np.arange(-1.25, 1.25, 1 / 32):
        for _ in range(32):
            sampler.report(level)
        matches = [nearest(teacher.levels, level) for teacher in teachers]
        windows = [teacher.window(match, lead) for teacher, match in zip(teachers, matches, strict=True)]
        served = sampler._frames[sampler.rows["frame"]]
        np.testing.assert_array_equal(
            served, np.concatenate([t.steps.obs[w] for t, w in zip(teachers, windows, strict=True)])
        )
        assert curriculum.stage(sampler.stage).matches == tuple(matches)
        if sampler.stage in seen:
            continue
        seen.add(sampler.stage)
        able = [i for i, match in enumerate(matches) if match != len(teachers[i].snapshots) - 1]
        for owner, window in enumerate(windows):
            judges = [i for i in able if i != owner] or able
            scores = curriculum.stage_scores(sampler.stage, owner)
            assert (scores is None) == (not judges)
            for row in range(0, 400, 57) if judges else ():
                n_step = curriculum.manifest.settings["n_step"]
                live = np.mean([teachers[i].score(matches[i], teachers[owner], window[row], n_step) for i in judges])
                assert scores[row] == pytest.approx(live, rel=1e-2, abs=1e-5)
    assert len(seen) == len(curriculum.manifest.stages) > 2


def test_labels_are_the_strongest_teachers_final_q_values(shared_root, curriculum):
    histories = [open_history(path) for path in sorted(shared_root.glob("*/teachers/*"))]
    best = max(histories, key=lambda history: history.manifest.evaluation)
    batch = curriculum.sampler().sample(200)
    q = load_network(best, best.snapshot(-1))(torch.tensor(batch.obs))
    np.testing.assert_allclose(batch.teacher_q, q.detach(), atol=0.03)


def test_a_window_has_at_most_four_scorers():
    assert scorers(5, list(range(10, 17)), [False, True] + [False] * 5) == [Pick(0, 10), Pick(2, 12), Pick(6, 16)]


def test_a_window_stays_inside_its_history_in_whole_rounds():
    assert [window_span(step, 40, 120, 8) for step in (8, 64, 120)] == [(0, 40), (48, 88), (80, 120)]
    assert window_span(64, 1000, 120, 8) == (0, 120)


def test_the_thesis_window_holds_as_many_steps_as_eleven_games(root):
    curriculum = open_curriculum(cli("score", "--teachers", 1, *small(root, window_games=11))["paths"][0])
    assert {window.size for window in curriculum.manifest.windows} == {56}  # 11 games of 5 steps, in rounds of 8


def test_another_lead_or_teacher_computes_only_the_new_pairs(root):
    assert cli("score", *small(root))["scores_computed"] == 0
    fewer = cli("score", "--teachers", 2, *small(root))
    other = cli("score", "--lead", 1, *small(root))
    assert fewer["scores_computed"] < fewer["scores"] / 2
    assert 0 < other["scores_computed"] < other["scores"]
    assert len(list(root.glob("*/curricula/teachers-*"))) == 3


def test_dedupe_rescores_each_stage_and_reports_perplexity(root):
    plain, deduped = (cli("score", "--teachers", 2, "--dedupe", rounds, *small(root)) for rounds in (0, 2))
    before, after = (open_curriculum(made["paths"][0]) for made in (plain, deduped))
    probability = np.maximum(
        scores := np.concatenate([before.stage_scores(0, t) for t in (0, 1)]), 0.001 * abs(scores).mean()
    )
    probability /= probability.sum()
    first, last = after.manifest.stages[0].perplexity
    assert first == pytest.approx(np.exp(-(probability * np.log(probability)).sum()), rel=1e-4)
    assert first != last and deduped["perplexity_after"] != deduped["perplexity_before"]
    assert 0 < np.corrcoef(before.stage_scores(0, 0), after.stage_scores(0, 0))[0, 1] < 1
    assert cli("verify", deduped["paths"][0])["verified"]


def test_the_stage_table_grows_in_proportion_to_the_teachers(tmp_path):
    def entries(count):
        rng = np.random.default_rng(0)
        teachers = [
            SimpleNamespace(snapshot_levels=rng.random(6).tolist(), snapshot_steps=range(6)) for _ in range(count)
        ]
        return sum(len(stage.changed) for stage in plan._stages([None] * count, teachers, 2, [False] * count))

    assert entries(80) <= 4 * entries(20)
