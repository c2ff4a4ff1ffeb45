import json

import numpy as np
import pytest
import torch
from helpers import cli, output_of, python, small

from tutelage import CurriculumDataset, TutelageError, open_curriculum
from tutelage.datasets.sampling import Sampling, draw, importance_weights, priorities


@pytest.mark.parametrize("size", [1, 3, 1000])
def test_draws_follow_the_priorities_up_to_the_last_item(size):
    priority = np.random.default_rng(size).random(size) + 0.5
    counts = np.bincount(draw(priority.cumsum(), 400_000, np.random.default_rng(0)), minlength=size)
    expected = 400_000 * priority / priority.sum()
    assert len(counts) == size and np.abs((counts - expected) / np.sqrt(expected)).max() < 4.5


def test_scores_become_probabilities_by_a_floor_and_a_power():
    scores = [np.array([3.0, -2.0, 1.0])]  # The mean absolute score is 2.
    expected = np.array([3, 0.2, 1]) ** 2
    assert priorities(scores, [3], Sampling(alpha=2, floor=0.1)) == pytest.approx(3 * expected / expected.sum())
    assert priorities(scores, [3], Sampling(sampling="signed")) == pytest.approx([1.5, -1, 0.5])


@pytest.mark.parametrize("scores", [np.array([-1.0, -5.0]), np.zeros(2), None])
def test_useless_scores_mean_uniform_sampling(scores):
    assert importance_weights(priorities([scores], [2], Sampling()), 1.0, None).tolist() == [1, 1]


def test_a_window_that_nobody_scored_keeps_its_uniform_share():
    assert priorities([None, np.array([3.0, 1.0])], [1, 2], Sampling()) == pytest.approx([1, 1.5, 0.5])


def test_importance_weights_follow_beta_keep_the_sign_and_are_capped():
    priority = np.array([4, -0.25, 1e-4])
    assert importance_weights(priority, 0.5, None) == pytest.approx([0.5, -2, 100])
    assert importance_weights(priority, 0.5, 10) == pytest.approx([0.5, -2, 10])


def test_the_sampler_draws_by_score_and_its_weights_undo_that(curriculum):
    scores = np.concatenate([curriculum.stage_scores(0, teacher) for teacher in range(3)])
    index, weight = curriculum.sampler(beta=1.0, floor=0.2, weight_cap=None).draw(200_000, step=0)
    assert scores[index].mean() > scores.mean() + 0.3 * scores.std()
    assert (weight * scores[index]).mean() == pytest.approx(scores.mean(), abs=0.02 * float(scores.std()))
    shuffled, _ = curriculum.sampler(sampling="shuffled").draw(200_000, step=0)
    assert scores[shuffled].mean() < scores.mean() + 0.2 * scores.std()
    assert np.bincount(shuffled).max() > 3 * 200_000 / len(scores)


def test_a_batch_is_consistent_with_the_game(curriculum):
    batch = curriculum.sampler(n_step=3, gamma=0.5).sample(500)
    row = batch.obs[:, :5].any((2, 3)).argmax(1)  # The ball falls one row a step and lands on row 5.
    np.testing.assert_array_equal(batch.terminated, row == 4)
    np.testing.assert_array_equal(batch.discount, np.where(row < 2, 0.125, 0))
    np.testing.assert_array_equal(abs(batch.n_step_return), np.where(row < 2, 0, 0.5 ** (4 - row)))
    np.testing.assert_array_equal(batch.bootstrap_obs[row < 2, :5].any((2, 3)).argmax(1), row[row < 2] + 3)
    np.testing.assert_array_equal(batch.next_obs[row < 4, :5].any((2, 3)).argmax(1), row[row < 4] + 1)


@pytest.mark.parametrize("stage", ["matched", "best", "random", "all"])
def test_a_restored_sampler_goes_on_identically(curriculum, stage):
    first = curriculum.sampler(1, stage=stage)
    second = curriculum.sampler(2, stage=stage)
    for score in (-1, 1, 1):
        first.report(score)
        first.sample(8)
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    for sampler in (first, second):
        sampler.report(1)
    np.testing.assert_equal(first.sample(32, step=500_000), second.sample(32, step=500_000))


def test_the_rules_hold_the_windows_that_they_name(curriculum):
    held = {}
    for rule in ("best", "random", "all"):
        sampler = curriculum.sampler(stage=rule)
        held[rule] = set()
        for _ in range(60):
            sampler.report(-1)
            held[rule].update(sampler.windows)
    (best,) = (curriculum.manifest.windows[index] for index in held["best"])
    assert (best.teacher, best.snapshot) == (curriculum.manifest.strongest, 5)
    assert held["random"] == {window for stage in curriculum.manifest.stages for window in stage.windows}
    assert held["all"] == set(range(18))


def test_memory_does_not_grow_with_the_curriculums_length(root, curriculum):
    cli("record", "--teachers", 2, "--seed", 3, *small(root, steps=7200, warmup_steps=7000))
    longer = open_curriculum(cli("score", *small(root))["paths"][0])
    assert len(longer.manifest.windows) == 3 * len(curriculum.manifest.windows)
    sizes = []
    for one in (curriculum, longer):
        sampler = one.sampler(stage="all")
        for _ in range(len(one.manifest.windows)):
            sampler.report(0)
            assert len(sampler._held) == 5 and len(sampler._loading) <= 2
        sizes.append(sampler._frames.nbytes + sum(column.nbytes for column in sampler.rows.values()))
    assert sizes[1] <= 1.01 * sizes[0]


def test_a_student_draws_a_few_of_many_teachers_by_its_seed(curriculum):
    drawn = {tuple(curriculum.sampler(seed, max_teachers=2).teachers) for seed in range(20)}
    assert drawn == {(0, 1), (0, 2), (1, 2)}


def test_reading_a_curriculum_imports_neither_torch_nor_dask(curriculum):
    code = (
        f"import sys, tutelage; tutelage.open_curriculum({curriculum.name!r}).sampler().sample(4); print(*sys.modules)"
    )
    assert not {"torch", "dask", "distributed"} & set(output_of(python("-c", code)).split())


def test_the_torch_dataset_yields_the_samplers_batches(curriculum):
    loader = torch.utils.data.DataLoader(CurriculumDataset(curriculum.sampler(3), 16), batch_size=None)
    batch = next(iter(loader))
    np.testing.assert_equal({name: value.numpy() for name, value in batch.items()}, curriculum.sampler(3).sample(16))


def test_a_misspelt_sampler_setting_is_named(curriculum):
    with pytest.raises(TutelageError, match="'alhpa'; did you mean 'alpha'"):
        curriculum.sampler(alhpa=1)
