"""Digests: a few labelled states that teach any network."""

import os
from unittest import mock

import numpy as np
import pytest
from helpers import CATCH, cli, refusal

import tutelage
from tutelage import TutelageError, open_curriculum
from tutelage.datasets.files import File, digest
from tutelage.datasets.states import StoredStates, encode_states, read_states
from tutelage.datasets.steps import gather_obs
from tutelage.datasets.task import Task
from tutelage.pipeline.curriculum import choosing
from tutelage.trainer import presets
from tutelage.trainer.presets import student_settings
from tutelage.trainer.teaching.course import label_temperature


@pytest.fixture(autouse=True)
def brief_trials():
    with (
        mock.patch.dict(presets.FROM_DIGEST, offline_updates=250, batch_size=32),
        mock.patch.object(choosing, "UPDATES_A_LOOK", 20),
    ):
        yield


@pytest.mark.parametrize(
    ("shape", "dtype", "stack"),
    [((4, 9, 7), "uint8", 4), ((5, 5, 3), "bool", 1), ((8,), "float32", 1), ((2, 3), "int64", 1)],
)
def test_states_are_stored_losslessly(shape, dtype, stack):
    task = Task(id="Any-v0", family="gymnasium", obs_shape=shape, dtype=dtype, stack=stack, actions=2)
    obs = (np.random.default_rng(0).normal(size=(11, *shape)) * 50).clip(0).astype(dtype)
    data, axes = encode_states(obs)
    file = File(path="states", size=len(data), sha256=digest(data))
    strip = read_states(
        lambda _: data, StoredStates(count=11, frame_count=11 * stack + 1, axes=axes, frames=file), task
    )
    np.testing.assert_array_equal(gather_obs(strip.frames, strip.steps["frame"][:, 0], task), obs, strict=True)


@pytest.mark.parametrize("choice", choosing.CHOICES)
def test_a_digest_fits_its_size_and_holds_the_labellers_preferences(curriculum, choice):
    made = tutelage.pack(curriculum.name, "digest.zip", digest=True, max_size="3.9kB", choice=choice)
    assert 3500 < os.path.getsize("digest.zip") == made.bytes <= 3900 and tutelage.verify(made).verified
    batch = open_curriculum(made).sampler().sample(200)
    q = tutelage.load_agent(curriculum.name).q_values(batch.obs)
    assert set(batch) == {"obs", "action", "teacher_q", "weight"}
    # Actions whose logits round alike are tied.
    settings = student_settings(curriculum.task, "default", {"sharpness": choosing.RECIPES["grid"].sharpness})
    temperature = label_temperature(curriculum, settings)
    assert (q.max(1) - q[np.arange(200), batch.action]).max() < temperature * choosing.LOGIT_STEP / 2 + 1e-4


def test_a_digest_teaches_any_network_from_a_url_and_refuses_what_needs_steps(curriculum, server):
    made = cli("pack", curriculum.name, "digest", "--digest", "--max-size", "6kB")
    with open("digest/README.md") as card:
        assert f"| a trial student's score | {made['trial_score']:.4g} in 30 games |" in card.read()
    words = ["train-student", "--curriculum", f"{server.url}/digest", "--env", CATCH]
    (row,) = cli(*words, "--network", "toys:OrdinaryNetwork")["rows"]
    assert row["steps"] == 0 and row["evaluation"] > 0.7
    assert cli(*words, "--steps", 800, "--set", "warmup_steps=100")["rows"][0]["evaluation"] > 0.7
    for method in ("zpd", "dqfd", "qdagger"):
        assert f"{method} needs transitions" in refusal(*words, "--method", method)


def test_too_small_a_size_is_named_with_one_that_would_do(curriculum, caplog):
    with pytest.raises(TutelageError, match=r"takes at least ([\d,]+) bytes") as refused:
        tutelage.pack(curriculum.name, "tiny.zip", digest=True, max_size=100)
    least = int(str(refused.value).split()[-5].replace(",", ""))
    assert tutelage.pack(curriculum.name, "tiny.zip", digest=True, choice="gap", max_size=least + 30).trial_score < 0.8
    assert "too few to teach" in caplog.text and f"with --max-size {2 * (least + 30)} it scores" in caplog.text


def test_a_digest_is_studied_for_longer_once_its_states_would_be_drawn_too_seldom():
    pong = open_curriculum("example:pong")
    states = pong.manifest.windows[0].size

    def updates(batch_size):
        return presets.student_settings(pong.task, "default", {"batch_size": batch_size}, pong).offline_updates

    assert updates(batch_size=2) == 8 * states and updates(batch_size=1024) == 250


def test_the_pong_digest_comes_with_the_package():
    shown = cli("inspect", "example:pong")
    assert cli("verify", "example:pong")["verified"] and shown["game"] == "pong" and shown["bytes"] < 100_000
    assert open_curriculum("example:pong").sampler().sample(2).obs.shape == (2, 4, 84, 84)


def test_the_outputs_of_a_digests_student_are_never_taught_as_values(curriculum):
    made = tutelage.pack(curriculum.name, "digest.zip", digest=True, max_size="3.9kB", choice="random")
    brief = {"final_games": 2, "labeller": "teacher"}
    (student,) = tutelage.train_student(made, env=CATCH, **brief)
    imported = tutelage.import_agent(student, CATCH, steps=320, root="imported", **brief)
    again = tutelage.import_agent(imported, CATCH, steps=320, root="again", **brief)
    teachers = tutelage.record(CATCH, curriculum=made, teachers=1, steps=640, root="next", **brief)
    for one in (imported, again, tutelage.score(teachers, labeller="teacher")):
        settings = student_settings(one.task, "default", {}, open_curriculum(one))
        assert (settings.label_weight, settings.offline_td) == (0, True)

    (of_values,) = tutelage.train_student(curriculum, env=CATCH, steps=0, offline_updates=20, **brief)
    imported = tutelage.import_agent(of_values, CATCH, steps=320, root="values", **brief)
    assert student_settings(imported.task, "default", {}, open_curriculum(imported)).label_weight > 0
