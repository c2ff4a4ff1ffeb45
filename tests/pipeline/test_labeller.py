"""Choosing the labeller, and generations."""

from pathlib import Path

import numpy as np
from helpers import CATCH, SMALL, cli, small

import tutelage

CHOOSING = SMALL | {"labeller": "auto"}


def test_a_new_network_of_random_teachers_steps_wins_and_gives_the_labels():
    teachers = tutelage.record(CATCH, teachers=2, **CHOOSING | {"warmup_steps": 10**6, "epsilon": 1})
    curriculum = tutelage.score(teachers, labeller_sync=10)
    labeller = curriculum.labeller
    assert list(labeller.trials)[1:] == ["ensemble", "offline TD"] and labeller.name == "offline TD"
    assert labeller.score > 0.8 and labeller.teacher_score < 0.2
    assert labeller.cost.updates == 4 * 4800 // 32 and labeller.steps == 5 * 32 * 5
    batch = curriculum.sampler().sample(50)
    np.testing.assert_allclose(batch.teacher_q, tutelage.load_agent(curriculum).q_values(batch.obs), atol=0.05)
    (student,) = tutelage.train_student(curriculum, steps=0, offline_updates=200)
    assert student.evaluation > 0.8
    assert cli("inspect", *Path("runs").glob("*/labellers/*"))["updates"] == labeller.cost.updates
    other_lead = tutelage.score(teachers, labeller_sync=10, lead=1)
    untimed = {"exclude": {"cost": {"seconds"}}}
    assert other_lead.path != curriculum.path
    assert other_lead.labeller.model_dump(**untimed) == labeller.model_dump(**untimed)
    (offline,) = map(tutelage.open_history, Path("runs").glob("*/labellers/*"))
    assert other_lead.manifest.seconds > other_lead.labeller.cost.seconds > offline.manifest.cost.seconds
    assert tutelage.score(teachers, labeller="teacher").labeller.trials == {}


def test_a_next_generation_starts_as_students_and_is_scored_first(root, curriculum):
    words = [
        "record",
        "--curriculum",
        curriculum.name,
        "--teachers",
        2,
        *small(root, steps=800, offline_updates=300, epsilon=0.01),
    ]
    made = cli(*words)
    assert [row["name"] for row in made["rows"]] == ["generation-2-teacher-0", "generation-2-teacher-1"]
    assert np.mean(tutelage.open_history(made["paths"][0]).episodes["score"].to_numpy()[:32]) > 0.7
    second = tutelage.score(2, **SMALL)
    assert [teacher.name for teacher in second.manifest.teachers] == [row["name"] for row in made["rows"]]
    assert tutelage.record(curriculum=second, teachers=1, steps=32, offline_updates=1)[0].path.endswith(
        "generation-3-teacher-0"
    )
