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


@pytest.mark.parametrize("names", [["sharing.md", "format.md"], ["agents.md"], ["python.md"], ["tutorial.md"]], ids=str)
def test_the_examples_run_in_order(names):
    """Each page as a reader would run it: its Python in one interpreter, which never had the tests' modules."""
    Path("examples").symlink_to(REPOSITORY / "examples")
    blocks = re.findall(r"```(sh|python)(?: file=(\S+))?\n(.*?)```", "".join(map(page, names)), re.DOTALL)
    script = ["import subprocess"]
    for language, file, code in blocks:
        if file:
            Path(file).write_text(code)
        else:
            script.append(code if language == "python" else f"subprocess.run(['bash', '-ec', {code!r}], check=True)")
    Path("page.py").write_text("\n".join(script))
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run([sys.executable, "page.py"], check=True, env=environment)
    assert len(blocks) > 1 and list(Path().glob("*/*/students/*/manifest.json"))


def test_every_link_between_pages_leads_somewhere():
    for path in [*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/*.md")]:
        for target, heading in re.findall(r"\]\((?!http)([^)#]*)(?:#([^)]*))?\)", path.read_text()):
            other = path.parent / (target or path.name)
            assert other.exists(), f"{path.name}: {target}"
            if heading:
                titles = re.findall(r"^#+ (.*)", other.read_text(), re.MULTILINE)
                assert heading in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles], (
                    f"{path.name}: {heading}"
                )


def test_the_example_dqn_learns_from_a_curriculum(curriculum):
    out = output_of(python(REPOSITORY / "examples/dqn.py", CATCH, curriculum.name, 900))
    assert float(out.split()[-1]) > 0.7


def test_the_changelog_starts_with_this_version():
    version = read_toml(str(REPOSITORY / "pyproject.toml"))["project"]["version"]
    assert re.findall(r"^## (.*)", (REPOSITORY / "CHANGELOG.md").read_text(), re.MULTILINE)[:1] == [version]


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
