"""The Python API, continuing and starting again, and what later work inherits."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import toys
from helpers import CATCH, SMALL, cli, files_in, invoke, output_of, python, refusal, small

import tutelage
from tutelage import TutelageError, open_curriculum, open_history

SCRIPT = """
import json, os, gymnasium as gym, numpy as np, torch, tutelage

class Lamp(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(2), gym.spaces.Discrete(2, start=3)
    def __init__(self, pay=1.0):
        self.pay = pay
    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.lit = int(self.np_random.integers(2))
        return self.lit, {}
    def step(self, action):
        return self.lit, PAY * self.pay * (action == 3 + self.lit), True, False, {}

def factory(obs_shape, actions):
    return torch.nn.Sequential(torch.nn.Linear(obs_shape[0], WIDTH), torch.nn.ReLU(), torch.nn.Linear(WIDTH, actions))

PAY, WIDTH, STEPS = 1, 16, 1600
rows = []
def heard(row):
    rows.append((os.getpid(), row["name"], row["step"]))
own = {"warmup_steps": 100, "final_games": 8, "batch_size": 16, "network": factory, "on_metrics": heard}
gym.register("Lamp-v0", "__main__:Lamp")
teachers = tutelage.record("Lamp-v0", env_kwargs={"pay": 2}, teachers=2, steps=STEPS, **own)
curriculum = tutelage.score(teachers, labeller="teacher")
(student,) = tutelage.train_student(curriculum, steps=0, offline_updates=100, **own)
mean = tutelage.evaluate(student).mean
print(json.dumps({"rows": rows, "pid": os.getpid(), "mean": mean, "steps": teachers[0].steps}))
"""


def test_a_script_with_no_main_guard_brings_its_own_environment_and_network_and_its_edits_are_seen():
    def run(source):
        Path("script.py").write_text(source)
        return python("script.py")

    first = json.loads(output_of(run(SCRIPT)))
    assert first["mean"] == 2
    assert sorted(first["rows"]) == [[first["pid"], f"teacher-{seed}", 1008] for seed in (0, 1)]
    assert json.loads(output_of(run("# A remark.\n" + SCRIPT.replace("1600", "1760"))))["steps"] == 1760
    for edit, cause in ((("= 1, 16,", "= 5, 16,"), "environment or wrappers"), (("ReLU", "Tanh"), "network")):
        assert f"before the code of its {cause} changed" in run(SCRIPT.replace(*edit)).communicate()[1]


def test_results_stand_for_paths_and_carry_their_code(root):
    teachers = tutelage.record(CATCH, teachers=3, root=root, **SMALL)
    curriculum = tutelage.score(teachers, **SMALL)
    assert curriculum.path == tutelage.score([one.path for one in teachers], **SMALL).path == os.fspath(curriculum)
    students = tutelage.train_student(curriculum, seeds=2, **SMALL | {"steps": 0, "offline_updates": 300})
    assert [(one.steps, one.manifest.cost.updates) for one in students] == [(0, 300)] * 2
    assert Path(students[0].path).is_relative_to(root)
    scores = tutelage.evaluate(students[0], games=20).scores
    assert scores == tutelage.evaluate(students[0].path, games=20).scores and np.mean(scores) > 0.8
    compared = tutelage.compare(curriculum, methods=["none", "zpd"], seeds=2, **SMALL | {"steps": 80, "eval_every": 40})
    assert (compared.arms["arm"].to_pylist(), len(compared.runs), len(compared.curves)) == (["none", "zpd"], 4, 12)
    with pytest.raises(TutelageError, match="unknown setting 'stpes'; did you mean 'steps'"):
        tutelage.record(CATCH, stpes=3)


def test_an_agent_acts_on_one_observation_or_a_batch(shared_root):
    agent = tutelage.load_agent(shared_root / "catch-v0/teachers/teacher-0")
    with agent.make_env() as env:
        seen = []
        total = 0
        for seed in range(10):
            obs = env.reset(seed=seed)[0]
            over = False
            while not over:
                seen.append(obs)
                obs, reward, over, _, _ = env.step(agent.act(obs))
                total += reward
    assert total >= 8 and type(agent.act(seen[0])) is int
    assert agent.act(np.array(seen)).tolist() == [agent.act(obs.tolist()) for obs in seen]
    np.testing.assert_array_equal(agent.q_values(seen), agent.module(torch.tensor(np.array(seen))).detach())
    assert {weight.dtype for weight in agent.module.parameters()} == {torch.float32}
    with pytest.raises(TutelageError, match=r"has shape \(3,\), not \(6, 5, 1\)"):
        agent.act(np.zeros(3))


def test_loading_an_agent_imports_no_dask(shared_root):
    path = str(shared_root / "catch-v0/teachers/teacher-0")
    code = f"import sys, tutelage; tutelage.load_agent({path!r}); print(*sys.modules)"
    assert not {"dask", "distributed"} & set(output_of(python("-c", code)).split())


def test_the_best_evaluated_weights_are_kept_beside_the_last():
    ruinous = {"learning_rate": [[1900, 1e-3], [1901, 1.0]], "final_rate": 1, "average": 0, "eval_every": 200}
    (teacher,) = tutelage.record(CATCH, teachers=1, **SMALL | ruinous | {"eval_games": 32})
    best, last = (tutelage.evaluate(teacher, weights=weights).mean for weights in ("best", "last"))
    assert best > 0.7 and last < 0.4 and tutelage.evaluate(teacher).mean == last
    assert teacher.manifest.best.step <= 2000


def test_raising_steps_continues_a_teacher_and_its_curriculum_stays_valid(root, curriculum):
    path = root / "catch-v0/teachers/teacher-0"
    before = open_history(path).transitions()
    (longer,) = tutelage.record(CATCH, teachers=1, steps=3200, root=root)
    assert (longer.steps, longer.manifest.continued_from, longer.manifest.cost.updates) == (3200, (2400,), 375)
    np.testing.assert_equal(longer.transitions(0, 2400), before)
    assert np.mean(longer.episodes["score"].to_numpy()[480:]) > 0.7
    assert cli("verify", root)["verified"]
    assert open_curriculum(next(root.glob("*/curricula/teachers-*"))).identity == curriculum.identity
    assert "steps=3200, not 2400" in refusal("record", "--teachers", 1, *small(root))


def test_raising_steps_continues_a_student_without_studying_again(root):
    words = ["train-student", *small(root, offline_updates=200)]
    first, second = (cli(*words, "--steps", steps) for steps in (0, 400))
    assert first["paths"] == second["paths"] and second["rows"][0]["updates"] == 200 + (400 - 200) // 8
    assert cli(*words, "--steps", 0)["paths"] != first["paths"]


def test_fresh_sets_results_aside_and_deletes_nothing(root):
    before = files_in(root / "catch-v0/teachers/teacher-0")
    (path,) = cli("record", "--teachers", 1, "--fresh", *small(root, steps=80, gamma=0.5))["paths"]
    (aside,) = root.glob("*/set-aside/teacher-0-*")
    assert files_in(aside) == before and open_history(path).steps == 80
    words = ["train-student", "--method", "zpd", *small(root, steps=80)]
    assert cli(*words)["paths"] == cli(*words, "--fresh")["paths"] and len(list(root.glob("*/set-aside/*"))) == 2


def test_later_work_inherits_and_a_conflict_names_both_values():
    own = {"gamma": 0.5, "n_step": 1, "steps": 400, "lanes": 4, "final_games": 2}
    tutelage.record(CATCH, teachers=1, preset="demo", **own)
    more = tutelage.record(CATCH, teachers=2)[1].manifest
    assert own.items() <= more.settings.items() and more.preset == "demo"
    curriculum = tutelage.score(labeller="teacher")
    assert curriculum.sampler().sample(99).discount.max() == 0.5
    (student,) = tutelage.train_student(method="zpd", steps=32)
    assert (student.manifest.settings["gamma"], student.manifest.settings["eval_every"]) == (0.5, 4000)
    tutelage.record(CATCH, teachers=1, seed=2, gamma=0.9)
    assert "teacher-0 has gamma=0.5 and teacher-2 has 0.9" in refusal("score")
    assert tutelage.score(gamma=0.7, labeller="teacher").manifest.returns.gamma == 0.7


def test_a_config_file_has_a_table_for_each_and_a_shared_epsilon_leaves_tutor_alone(root):
    Path("own.toml").write_text("epsilon = 0.9\nsteps = 64\n[teacher]\nlanes = 4\n[student]\noffline_updates = 5\n")
    teacher = cli("record", "--env", CATCH, "--teachers", 1, "--config", "own.toml", "--root", "new")["paths"][0]
    assert [open_history(teacher).manifest.settings[name] for name in ("lanes", "epsilon")] == [4, [[0, 0.9]]]
    result = invoke("train-student", "--config", "own.toml", "--json")
    settings = open_history(json.loads(result.stdout)["paths"][0]).manifest.settings
    assert (settings["epsilon"], settings["offline_updates"], settings["lanes"]) == ([[0, 0.01]], 5, 32)
    assert (
        cli("train-student", "--config", "own.toml", "--set", "epsilon=0.9")["paths"]
        != json.loads(result.stdout)["paths"]
    )


def test_score_takes_real_finished_teachers_and_names_the_rest(root, caplog):
    shelf = root / "catch-v0/teachers"
    shutil.copytree(shelf / "teacher-0", shelf / "teacher-0 copy")
    shutil.copytree(cli("train-student", "--method", "none", *small(root, steps=16))["paths"][0], shelf / "pupil")
    (shelf / "notes").mkdir()
    assert [one.name for one in tutelage.score(**SMALL).manifest.teachers] == ["teacher-0", "teacher-1", "teacher-2"]
    assert all(
        said in caplog.text for said in ("copy is a copy of teacher-0", "pupil is a run", "notes has no manifest")
    )
    assert "has 3 finished (notes has no" in refusal("score", "--teachers", 4)


def test_a_network_of_the_users_goes_wherever_ours_do():
    own = SMALL | {"network": "toys:OrdinaryNetwork"}
    teachers = tutelage.record(CATCH, teachers=2, **own)
    assert min(teacher.evaluation for teacher in teachers) > 0.6
    assert "add --network toys:OrdinaryNetwork" in refusal("score")
    curriculum = tutelage.score(teachers, dedupe=1, lead=9, labeller="best", labeller_passes=1)
    assert curriculum.manifest.scores and len(curriculum.labeller.trials) == 3
    assert "add --teacher-network toys:OrdinaryNetwork" in refusal("train-student", "--method", "arm")
    (student,) = tutelage.train_student(
        curriculum, method="qdagger", **own | {"labeller": "best", "steps": 400, "offline_updates": 300}
    )
    assert cli("evaluate", student.path, "--network", "toys:OrdinaryNetwork")["mean"] > 0.6
    assert isinstance(tutelage.load_agent(student).module.module, toys.OrdinaryNetwork)
    again = tutelage.record(CATCH, teachers=1, root="again", **own)[0]
    assert again.identity == teachers[0].identity
