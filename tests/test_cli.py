"""The commands as users type them."""

import gc
import json
import shlex
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from helpers import CATCH, TESTS, cli, files_in, invoke, output_of, python, refusal, sets, small
from PIL import Image

from tutelage import open_history
from tutelage.pipeline.analysis import section
from tutelage.trainer.learner import Learner


def test_each_command_prints_the_next_and_that_works():
    Path("my config.toml").write_text('labeller = "teacher"\n[student]\nsteps = 80\n')
    words = ["record", "--teachers", "2", "--config", "my config.toml", *small("my runs/é [1]", offline_updates=200)]
    for expected in ("record", "score", "train-student", "evaluate"):
        assert words[0] == expected
        made = cli(*words)
        assert all(Path(path, "manifest.json").is_file() for path in made["paths"])
        words = shlex.split(made["next"])[1:]
    assert made["mean"] > 0.8 and len(made["scores"]) == 30


def test_the_bare_commands_work_in_order_on_pong(monkeypatch):
    monkeypatch.setenv("TUTELAGE_ROOT", "elsewhere")
    brief = sets(lanes=1, warmup_steps=850, final_games=0, snapshot_every=860, replay_size=1000)
    teachers = cli("record", "--teachers", 1, "--steps", 1000, *brief)["paths"]
    assert teachers == ["elsewhere/pong/teachers/teacher-0"]
    assert cli("inspect", *teachers)["bytes_per_step"] < 100
    assert cli("score", "--labeller", "teacher")["labels"]
    (row,) = cli("train-student", "--steps", 20, *brief, *sets(offline_updates=5, eval_games=1))["rows"]
    assert row["name"].startswith("tutor") and row["updates"] == 5


def test_later_commands_find_the_only_game_in_the_root(root):
    assert "catch-v0" in cli("score", "--root", root, "--labeller", "teacher")["paths"][0]


def test_asking_for_more_teachers_adds_only_the_missing_ones(root):
    before = files_in(root / "catch-v0/teachers")
    assert len(cli("record", "--teachers", 4, *small(root))["paths"]) == 4
    after = files_in(root / "catch-v0/teachers")
    assert before.items() < after.items() and all(name.startswith("teacher-3") for name in after.keys() - before.keys())


def test_the_same_seed_gives_the_same_history_and_another_seed_does_not(root, tmp_path):
    again = open_history(cli("record", "--teachers", 1, *small(tmp_path / "again"))["paths"][0])
    first, second = (open_history(root / f"catch-v0/teachers/teacher-{seed}") for seed in (0, 1))
    assert again.identity == first.identity != second.identity


def test_a_changed_setting_never_mixes_into_old_work(root):
    before = files_in(root)
    assert "batch_size=32, not 16" in refusal("record", *small(root, batch_size=16))
    assert files_in(root) == before
    runs = [cli("train-student", "--method", "zpd", *small(root, steps=80, margin=m))["paths"] for m in (0.8, 0.5, 0.8)]
    assert runs[0] == runs[2] != runs[1]


def test_run_trains_a_taught_student_beside_an_untaught_one(root, monkeypatch):
    monkeypatch.setattr(section, "SHOWN_STAGES", 2)
    made = cli("run", "--teachers", 3, *small(root, offline_updates=100))
    assert [row["name"].split("-")[0] for row in made["rows"]] == ["teacher"] * 3 + ["tutor", "none"]
    assert made["paths"][-1].endswith(".html")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("record --env pnog", "unknown environment 'pnog'; did you mean 'pong'"),
        ("record --env warlords", "for one player"),
        ("record --env nowhere:Game-v0", "cannot import 'nowhere'"),
        ("record --env Pendulum-v1", "continuous actions"),
        ("record --env Pendulum-v1", "--wrapper 'gymnasium.wrappers:DiscretizeAction(bins=5)'"),
        ("record --env MiniGrid-Empty-5x5-v0", "--wrapper 'minigrid.wrappers:ImgObsWrapper'"),
        ("record --env CartPole-v1 --env-kwarg nonsense=1", "nonsense"),
        ("record --env CartPole-v1 --wrapper toys:Scaled(by=open)", "with literals"),
        ("record --network huge", "unknown network 'huge'"),
        ("record --steps 0", "a teacher needs steps above 0"),
        ("record --seed 1e30", "below 2**64"),
        ("record --root simplecache::memory://runs", "chained URLs"),
        ("train-student --method zpd --steps 0", "offline_updates is 0"),
        ("train-student --method zpd --set live_labels=true", "live_labels needs imitate=labels"),
        ("record --set batchsize=3", "unknown setting 'batchsize'; did you mean 'batch_size'"),
        ("record --set lanes=0", "lanes: Input should be greater"),
        ("record --set lanes=true --dry-run", "lanes is not a switch"),
        ("record --set epsilon=2", "between 0 and 1"),
        ("record --set lanes", "key=value"),
        ("record --steps 1.5", "not a whole number"),
        ("record --preset fast", "unknown preset"),
        ("record --config absent.toml", "cannot read absent.toml"),
        ("record --device cuda:99", "no GPU for --device cuda:99"),
        ("record --set replay_size=1e12 --steps 1e12", "GB of memory"),
        ("record --teacher 3", "--teachers"),
        ("score --teachers 5", "too few teachers: runs/catch-v0/teachers has 3 finished"),
        ("score --env boxing", "too few teachers"),
        ("train-student --env boxing", "no curriculum in runs/boxing"),
        ("train-student --method tutr", "did you mean 'tutor'"),
        ("train-student --set lead=7", "was scored with lead=2"),
        ("train-student --env boxing --curriculum {curriculum}", "was made for Catch-v0, not boxing"),
        ("train-student --curriculum runs/catch-v0/teachers/teacher-0", "is a 'history', not a curriculum"),
        ("import nowhere.zip --env pong", "there is no file, folder or Minari dataset nowhere.zip"),
        ("evaluate nowhere", "nowhere/manifest.json is missing"),
        ("verify nowhere", "no history, curriculum or run at nowhere"),
    ],
)
def test_a_mistake_is_one_line_that_names_the_cause(root, curriculum, words, cause):
    before = files_in(root)
    assert cause in refusal(*words.format(curriculum=curriculum.name).split())
    assert files_in(root) == before and not Path("nowhere").exists()


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_an_absent_gpu_is_named():
    assert "no GPU" in refusal("record", "--device", "cuda")


def test_a_curriculum_teaches_a_variant_only_when_the_user_names_it():
    brief = sets(lanes=1, final_games=0, replay_size=100, offline_updates=2, steps=0)
    words = ["train-student", "--curriculum", TESTS / "fixtures/format-1-pong.zip", *brief]
    runs = [open_history(cli(*words, *named)["paths"][0]) for named in ([], ["--env", "ALE/Pong-v5"])]
    assert [run.task.preprocessing["sticky"] for run in runs] == [0, 0.25]
    assert "other spaces: actions is 6 there, 18 here" in refusal(*words, "--env-kwarg", "full_action_space=true")


def test_a_seed_of_64_bits_is_kept_exactly():
    seed = 2**64 - 3
    (path,) = cli("record", "--teachers", 1, "--seed", seed, *small("runs", steps=16))["paths"]
    assert cli("inspect", path)["seed"] == seed and f"seed: {seed}" in invoke("inspect", path).stdout


def test_the_command_that_inspect_shows_repeats_the_run(root):
    (student,) = cli("train-student", "--method", "zpd", "--seed", 4, *small(root, steps=400, margin=0.3))["paths"]
    for path in (student, root / "catch-v0/teachers/teacher-1"):
        shown = cli("inspect", path)
        (again,) = cli(*shlex.split(shown["command"])[1:], "--root", "again", "--device", "cpu")["paths"]
        assert shown["settings"]["lanes"] == 8
        np.testing.assert_equal(open_history(again).final_weights(), open_history(path).final_weights())


def test_the_record_command_that_score_suggests_adds_teachers_of_that_task():
    task = ["--env", "toys:Jackpot-v0", "--env-kwarg", "scale=2", "--wrapper", "toys:Scaled(by=3)"]
    cli("record", "--teachers", 1, "--steps", 64, *task, "--set", "final_games=1")
    suggested = refusal("score", "--teachers", 2).split("`")[1]
    made = cli(*shlex.split(suggested)[1:])["paths"]
    assert [open_history(path).transitions().reward.max() for path in made] == [300, 300]


def test_an_environments_prints_stay_out_of_the_json():
    Path("loud.py").write_text(
        "import ctypes, toys\nprint('ready')\nclass Loud(toys.Catch):\n"
        "    def reset(self, **options):\n        ctypes.CDLL(None).puts(b'from C')\n"
        "        return super().reset(**options)\n"
    )
    out = output_of(
        python("-m", "tutelage.cli", "record", "--env", "loud:Loud", "--teachers", 2, "--steps", 64, "--json")
    )
    assert len(json.loads(out)["paths"]) == 2


@pytest.mark.parametrize("steps", ["1.6e2", "1_60", "160"])
def test_settings_work_as_people_save_and_type_them(steps):
    Path("my config.toml").write_bytes(f'\ufeffenv = "{CATCH}"\r\nlanes = 4\r\nsteps = {steps}\r\n'.encode())
    for extra in ([], ["--steps", steps], ["--set", f"steps={steps}"]):
        (path,) = cli("record", "--teachers", 1, "--config", "my config.toml", *extra)["paths"]
        assert (open_history(path).steps, open_history(path).manifest.lanes) == (160, 4)


def test_choices_work_in_any_letter_case_and_a_rate_without_its_zero():
    typed = ["--set", "network=Small", "--set", "learning_rate=.001", "--steps", 32]
    (path,) = cli("record", "--teachers", 1, "--env", CATCH, *typed)["paths"]
    settings = open_history(path).manifest.settings
    assert (settings["network"], settings["learning_rate"]) == ("small", [[0, 0.001]])


def test_a_dry_run_states_costs_that_come_true_and_writes_nothing(tmp_path):
    words = ["record", "--teachers", 2, *small(tmp_path / "new")]
    costs = cli(*words, "--dry-run")
    assert costs["tasks"] == 2 and not (tmp_path / "new").exists()
    cli(*words)
    assert sum(map(len, files_in(tmp_path / "new").values())) < costs["disk_mb"] * 1e6
    assert cli(*words, "--dry-run")["tasks"] == 0
    assert (
        cli("score", "--dry-run", *small(tmp_path / "new"))["scores"]
        == cli("score", *small(tmp_path / "new"))["scores"]
    )


def test_inspect_summarises_one_thing_or_a_whole_root(shared_root, curriculum):
    assert [row["kind"] for row in cli("inspect", shared_root)["rows"]] == ["history"] * 3 + ["curriculum"]
    assert cli("inspect", curriculum.name)["steps"] == 18 * 400
    assert "games: 480" in invoke("inspect", shared_root / "catch-v0/teachers/teacher-0").stdout


def test_the_video_is_one_whole_game(root):
    (path,) = cli("evaluate", root / "catch-v0/teachers/teacher-0", "--games", 2, "--video")["paths"]
    with Image.open(path) as video:
        assert video.n_frames == 5 and video.height > 100


def test_help_imports_nothing_heavy():
    code = "import sys; from tutelage.cli import main; main(['--help'], standalone_mode=False); print(*sys.modules)"
    assert not {"numpy", "torch", "pydantic", "dask"} & set(output_of(python("-c", code)).split())


def test_garbage_is_collected_while_a_command_works_and_after_it_is_refused():
    collecting = []
    with mock.patch.object(Learner, "update", lambda *given: collecting.append(gc.isenabled())):
        cli("record", "--teachers", 1, *small("runs", steps=240, final_games=0))
    assert collecting and all(collecting)
    assert "whole number" in refusal("record", "--steps", "many") and gc.isenabled()
