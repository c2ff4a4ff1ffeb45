import re
import shutil
from pathlib import Path
from types import SimpleNamespace as Record

import numpy as np
import pyarrow as pa
import pytest
from helpers import SMALL, cli, job_at, refusal, small
from playwright.sync_api import sync_playwright
from scipy import stats
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tutelage
from tutelage import open_curriculum, open_history
from tutelage.pipeline.analysis import figures, findings, section
from tutelage.pipeline.analysis.glossary import METHOD_MEANINGS
from tutelage.pipeline.analysis.grouping import experiments, facets
from tutelage.pipeline.execution.context import Context, StoppedError
from tutelage.pipeline.training import train
from tutelage.trainer.presets import METHODS

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
NO_BACKGROUND = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
LINES_OF_EACH_NUMBER = """() => {
    const cells = [...document.querySelectorAll('.rows td')].filter(cell => /^[-0-9.,]+$/.test(cell.textContent));
    const lines = cells.map(cell => {
        const range = document.createRange();
        range.selectNodeContents(cell);
        return range.getClientRects().length;
    });
    return [...new Set(lines)];
}"""


def test_the_page_works_in_a_browser_with_no_error_and_no_request(root, monkeypatch):
    assert CHROMIUM, "this test needs Chromium on PATH"
    monkeypatch.setattr(section, "SHOWN_STAGES", 2)
    (run,) = cli("train-student", "--method", "progress", *small(root, steps=800, eval_every=200))["paths"]
    Path(run).rename(Path(run).with_name("<script>alert(1)"))
    (page_path,) = cli("report", root)["paths"]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=NO_BACKGROUND).new_page()
        trouble = []
        requests = []
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda message: trouble.append(message))
        page.on("request", lambda request: requests.append(request.url))
        page.set_viewport_size({"width": 380, "height": 800})
        page.goto(Path(page_path).as_uri())
        first = page.locator(".stage:visible h4").first.inner_text()
        page.get_by_label("of its stages").press("ArrowRight")
        assert page.locator(".stage:visible").count() == 1
        assert page.locator(".stage:visible h4").first.inner_text() != first
        page.get_by_text("Every run").click()
        assert page.evaluate(
            "[...document.querySelectorAll('td')].every(cell => cell.getBoundingClientRect().right <= 380)"
        )
        assert page.get_by_role("cell", name="<script>alert(1)").count() == 1
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.evaluate("document.documentElement.scrollWidth") <= 380
        page.set_viewport_size({"width": 720, "height": 800})
        assert page.evaluate(LINES_OF_EACH_NUMBER) == [1] and page.evaluate("document.body.scrollWidth") <= 720
    assert not trouble and [url for url in requests if not url.startswith("data:")] == [Path(page_path).as_uri()]
    saved = {path.stem.removeprefix("catch-v0-") for path in (root / "report/figures").glob("*.pdf")}
    assert not any(b"/Type3" in path.read_bytes() for path in (root / "report/figures").glob("*.pdf"))
    assert {"teachers", "student-evaluations", "paths", "agreement", "stage-0-scores", "stage-0-states"} <= saved


def test_a_crowd_of_experiments_is_named_apart_and_split_into_figures():
    def runs(method, source=None, **settings):
        parents = (source.identity,) if source else ()
        manifest = Record(method=method, parents=parents, settings=settings, architecture=None, continued_from=())
        return [Record(manifest=manifest, store=Record(folder="run"))] * 2

    def scored(lead, teachers):
        return Record(identity=f"{lead}-{teachers}", manifest=Record(settings={"lead": lead}, teachers=[0] * teachers))

    *leads, five = curricula = [scored(1, 1), scored(2, 1), scored(4, 1), scored(1, 5)]
    few = runs("none") + runs("progress", five) + [run for one in (*leads, five) for run in runs("zpd", one)]
    named = experiments(few, curricula, {})
    zpd = {"zpd, lead 1, teachers 1", "zpd, lead 1, teachers 5", "zpd, lead 2", "zpd, lead 4"}
    assert facets(named) == [zpd | {"none", "progress"}] and {len(one.runs) for one in named.values()} == {2}
    crowd = experiments(few + runs("none", network="small") + runs("arm", five, network="small"), curricula, {})
    assert sorted(facets(crowd), key=sorted) == [
        {"arm", "none, network small"},
        {"none, network nature", "progress"},
        {"none, network nature"} | zpd,
    ]


def test_a_useless_teacher_and_missing_scores_are_announced(tmp_path):
    words = small(tmp_path / "runs", steps=800, warmup_steps=1000, epsilon=1)
    cli("record", "--teachers", 2, *words)
    cli("pack", cli("score", *words)["paths"][0], "idle.zip")
    page = Path(cli("report", "idle.zip")["paths"][0]).read_text()
    assert "has learned little or nothing" in page and "no progress scores" in page


def test_a_good_teachers_own_report_raises_no_notice(root):
    page = Path(cli("report", root / "catch-v0/teachers/teacher-0")["paths"][0]).read_text()
    assert 'class="notice"' not in page and page.count("<img") == 1


def test_naming_one_task_does_not_hide_the_student_of_another():
    words = ["--env", "MinAtar/Breakout-v1", "--method", "none", "--steps", 64, "--set", "final_games=1"]
    cli("train-student", *words)
    page = Path(cli("report", "runs", "--env", "CartPole-v1")["paths"][0]).read_text()
    assert (page.count("One game of the best student"), page.count("No student is shown")) == (1, 0)


def test_a_report_replaces_an_earlier_one_but_no_other_page(root):
    words = ["report", root / "catch-v0/teachers/teacher-0", "--out", "site"]
    assert cli(*words) == cli(*words)
    Path("site/index.html").write_text("mine")
    assert "not an earlier report" in refusal(*words) and Path("site/index.html").read_text() == "mine"


def test_tensorboard_gets_cleanrls_names(shared_root):
    folder = shared_root / "catch-v0/teachers/teacher-0"
    events = EventAccumulator(str(folder / "tensorboard")).Reload()
    assert {"charts/episodic_length", "charts/SPS", "losses/td_loss", "losses/q_values"} <= set(
        events.Tags()["scalars"]
    )
    returns = [event.value for event in events.Scalars("charts/episodic_return")]
    assert returns == open_history(folder).episodes["score"].to_pylist()


def text_of(page_path):
    page = re.sub(r"<(style|script).*?</\1>|<[^>]*>", " ", Path(page_path).read_text(), flags=re.DOTALL)
    return " ".join(page.replace("&#39;", "'").split())


def test_the_pages_statements_are_those_of_the_data(root, curriculum, monkeypatch):
    monkeypatch.setattr(section, "SHOWN_STAGES", 3)
    monkeypatch.setattr(section, "_mapping_network", lambda curriculum: None)
    words = small(root, steps=160, eval_every=80, offline_updates=300)
    cli("compare", "--methods", "none,tutor", "--seeds", 3, *words)
    with pytest.raises(StoppedError):
        train(
            job_at(root / "catch-v0/students/stopped", curriculum, method="zpd"),
            Context("cpu", 1, should_stop=lambda: True),
        )
    page = text_of(cli("report", root)["paths"][0])
    finals = {
        method: [open_history(path).manifest.evaluation for path in root.glob(f"*/students/{method}-*")]
        for method in ("tutor", "none")
    }
    mean = np.mean(finals["tutor"])
    lead = np.mean(finals["tutor"]) - np.mean(finals["none"])
    low, high = stats.ttest_ind(finals["tutor"], finals["none"], equal_var=False).confidence_interval()
    assert f"tutor ended highest, at a score of {mean:.4g} (the mean of 3 seeds)" in page
    assert f"It is {lead:.4g} ahead of none (95% interval {low:.4g} to {high:.4g}" in page
    assert "160 steps, 300 offline updates" in page and "7,200 teachers' steps" in page
    assert "stopped zpd no" in page and "tutelage compare --seeds 3" in page and "video=True" in page
    assert "1 of 7 runs" in page and re.findall(r"Under the method (\w+)", page) == ["none", "zpd", "tutor"]
    headings = re.findall(r"Stage (\d+), for a student from level (\S+) to (\S+)", page)
    assert headings and all(curriculum.stage_at((float(a) + float(b)) / 2) == int(stage) for stage, a, b in headings)
    assert set(re.findall(r"Scored by (\w+)", page)) == {"one", "2"}


def test_a_lone_seed_of_a_lone_teacher_promises_no_band_and_no_second_scorer_and_old_pdfs_go(root, monkeypatch):
    monkeypatch.setattr(section, "_mapping_network", lambda curriculum: None)
    Path("out/figures").mkdir(parents=True)
    for name in ("catch-v0-stage-99-scores.pdf", "mine.pdf"):
        Path("out/figures", name).touch()
    (scored,) = cli("score", "--teachers", 1, *small(root))["paths"]
    cli("train-student", "--method", "zpd", *small(root, steps=160, eval_every=80))
    page = text_of(cli("report", root, "--out", "out")["paths"][0])
    assert f"The curriculum {open_curriculum(scored).store.folder}" in page and "one seed" in page
    assert "band" not in page and set(re.findall(r"Scored by (\w+)", page)) == {"one"}
    assert Path("out/figures/mine.pdf").exists() and not Path("out/figures/catch-v0-stage-99-scores.pdf").exists()


def test_a_band_needs_three_seeds_and_does_not_set_the_scale():
    seeds = [(np.array([0, 1]), np.array([0, final])) for final in (2, 10, 3)]
    (axes,) = figures.student_curves({"two": seeds[:2], "three": seeds}, "score").axes
    assert len(axes.collections) == 1 and axes.get_ylim() == (-0.5, 10.5)


def standing(name, *curves):
    """Runs that were evaluated at steps 0, 50 and 100."""
    runs = []
    for scores in curves:
        cost = Record(seconds=1)
        manifest = Record(evaluation=scores[-1], settings={"eval_every": 50}, parents=(), method="zpd", cost=cost)
        table = pa.table({"step": [0, 50, 100], "score": scores, "updates": [0, 1, 2]})
        runs.append(Record(manifest=manifest, steps=100, table=lambda name, table=table: table))
    return findings.Standing(name, runs, 0)


def test_the_opening_says_who_learned_faster_where_arms_end_level():
    slow = standing("slow", [0, 0, 20], [0, 4, 20])
    fast = standing("fast", [0, 20, 20], [0, 16, 20])
    low, high = stats.ttest_ind([15, 13], [5, 7], equal_var=False).confidence_interval()
    assert findings.opening([slow, fast], [], [])[1] == (
        "It is level with fast; but fast scored 8 more than it on average along the way "
        f"(95% interval {low:.4g} to {high:.4g})."
    )
    assert findings.opening([fast, slow], [], [])[1] == "It is level with slow."
    assert [row["mean score along the way"] for row in findings.standing_rows([slow, fast])] == [6, 14]


def test_a_stopped_studys_report_has_its_arms_names_and_its_command(root, monkeypatch):
    monkeypatch.setattr(section.Section, "_stages", lambda self, curriculum: [])
    Path("study.toml").write_text('teachers = 3\narms = [{ method = "zpd", name = "my arm" }]')

    def stop(row):
        raise StoppedError

    with pytest.raises(KeyboardInterrupt):
        tutelage.compare(study="study.toml", seeds=1, root=root, env="toys:Catch-v0", on_metrics=stop, **SMALL)
    page = text_of(cli("report", root)["paths"][0])
    assert "my arm no" in page and "--study study.toml" in page


def test_every_method_is_explained():
    assert METHOD_MEANINGS.keys() == METHODS.keys()


def test_every_teacher_is_in_the_legend():
    curves = {f"teacher-{seed}": (np.arange(2), np.arange(2) + seed) for seed in range(25)}
    assert [text.get_text() for text in figures.teacher_curves(curves, curves).legends[0].get_texts()] == list(curves)
