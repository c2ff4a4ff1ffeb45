"""The docs' examples run, and their lists are those of the code."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import CATCH, REPOSITORY, output_of, python, task_named

from tutelage.cli import main
from tutelage.pipeline.compare import Study
from tutelage.pipeline.options import read_toml
from tutelage.trainer.presets import METHODS, student_settings
from tutelage.trainer.settings import Settings


def page(name):
    return (REPOSITORY / "docs" / name).read_text()


def test_the_examples_run_in_order():
    Path("examples").symlink_to(REPOSITORY / "examples")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    blocks = re.findall(r"```(sh|python)\n(.*?)```", page("sharing.md") + page("format.md"), re.DOTALL)
    for language, code in blocks:
        if language == "sh":
            subprocess.run(["bash", "-ec", code], check=True, env=environment)
        else:
            exec(code, {})
    assert len(blocks) > 8 and Path("from-minari/cartpole-v1/teachers").is_dir()


def test_the_example_dqn_learns_from_a_curriculum(curriculum):
    out = output_of(python(REPOSITORY / "examples/dqn.py", CATCH, curriculum.name, 900))
    assert float(out.split()[-1]) > 0.7


def test_every_setting_method_and_command_is_documented():
    assert set(re.findall(r"^\| `(\w+)`", page("settings.md"), re.MULTILINE)) >= set(Settings.model_fields)
    assert all(f"`{method}`" in page("methods.md") for method in METHODS)
    assert all(f"`{command}" in page("commands.md") for command in main.commands)


@pytest.mark.parametrize("path", sorted(REPOSITORY.glob("examples/studies/*.toml")), ids=lambda path: path.stem)
def test_each_study_file_is_valid(path):
    study = Study.checked(read_toml(str(path)))
    for game in map(task_named, study.games):
        for arm in study.arms:
            own = {key: value for key, value in (study.settings | arm).items() if key not in ("name", "teachers")}
            assert student_settings(game, study.preset or "default", own).method == arm["method"]
