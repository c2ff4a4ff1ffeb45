"""From finished histories to a curriculum: plan it, map the jobs over its windows, and publish the manifest."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from ...datasets.architecture import Gives, Onnx, Own
from ...datasets.contents import CurriculumManifest, Labeller, Scores, Stage
from ...datasets.curriculum import Curriculum
from ...datasets.encoding import SAFETENSORS, encode_weights
from ...datasets.errors import DamagedError
from ...datasets.files import File
from ...datasets.history import History
from ...datasets.manifest import MANIFEST, NoManifestError, files_in, identity
from ...datasets.stages import Pick
from ...datasets.steps import ReturnRule
from ...datasets.store import Store
from ...trainer.blueprint import Blueprint
from ...trainer.environments.maker import Maker
from ...trainer.settings import Learning, Settings, returns_learned
from ..execution.cluster import Cluster
from ..execution.context import Needs
from ..jobs import PROCESS_BYTES
from .dedupe import StageJob, dedupe_stage
from .functions import Function, LiveFunction, Scorer, StoredNetwork
from .labeller import Candidate, choose_labeller
from .plan import Entry, plan
from .windows import LabelJob, Site, WindowJob, WindowResult, label_window, make_window

# Observations that one process gets through in about the time that workers take to start.
BRIEF_BYTES = 3 * 10**7

Results = dict[Pick, WindowResult]


class Taken(NamedTuple):
    """A teacher, and the way to run it if there is one."""

    history: History
    blueprint: Blueprint | None
    live: LiveFunction | None = None

    @property
    def returns(self) -> ReturnRule | None:
        return returns_learned(self.history.manifest.settings)

    @property
    def gives(self) -> Gives:
        return (
            self.blueprint.architecture.gives
            if self.blueprint
            else self.history.manifest.settings.get("gives", "values")
        )

    def network(self, snapshot: int = -1) -> StoredNetwork:
        assert self.blueprint
        return StoredNetwork(self.history.store, self.history.manifest.snapshots[snapshot].weights, self.blueprint)


class Builder:
    """One curriculum of a task's `folder`. Its name holds a hash of all that shapes it, so none is overwritten.

    With `maker`, games of that task choose the labeller. Without, it is the strongest teacher.
    """

    def __init__(
        self, folder: Store, teachers: Sequence[Taken], settings: Settings, preset: str, maker: Maker | None = None
    ) -> None:
        self._folder = folder
        self._teachers = teachers
        self._settings = settings
        self._preset = preset
        self._maker = maker
        self.chooses_labeller = maker is not None
        histories = [teacher.history for teacher in teachers]
        can_label = [bool(teacher.blueprint or teacher.live) for teacher in teachers]
        self.plan = plan(histories, settings, can_label, [_has_progress(teacher) for teacher in teachers])
        self._strongest = teachers[self.plan.strongest]
        self._parents = tuple(history.identity for history in histories)
        functions = [one.live.identity if one.live else one.blueprint and one.blueprint.code.hash for one in teachers]
        choosing = maker and (settings.of(Learning, also=("eval_epsilon",)), maker.task.code)
        shaping = settings.scoring_identity(), preset, can_label, functions, choosing, sorted(self.plan.spans.items())
        name = f"teachers-{len(teachers)}-lead-{settings.lead}-{identity(self._parents, *shaping)[:8]}"
        self.store = folder / "curricula" / name
        self._site = Site(self._strongest.history.task, settings, self.store, folder / "cache")
        self.computed = 0
        # The sum over all jobs, so that it is the same however they were spread over cores and commands.
        self._seconds = 0.0

    @cached_property
    def jobs(self) -> list[WindowJob]:
        """The longest first, so that no worker is left with a long one at the end."""
        labeller = None if self._maker else self._strongest_function
        jobs = []
        for pick, picks in self.plan.pairs.items():
            history = self._teachers[pick.teacher].history
            start, stop = self.plan.spans[pick]
            part = history.part(start, stop + self._settings.n_step * history.manifest.lanes)
            jobs.append(
                WindowJob(self._site, part, pick, start, stop, labeller, {by: self._scorer(by) for by in picks})
            )
        return sorted(jobs, key=lambda job: -len(job.scorers) * (job.stop - job.start))

    @property
    def needs(self) -> Needs:
        """A job holds two segments, its window, and the window's copy on the device."""
        window = max(stop - start for start, stop in self.plan.spans.values()) * self._site.task.frame_bytes
        held = len(self._teachers) if self._settings.dedupe else 1
        is_ours = not any(teacher.blueprint and teacher.blueprint.factory for teacher in self._teachers)
        passes = sum((1 + len(job.scorers)) * (job.stop - job.start) for job in self.jobs) * (1 + self._settings.dedupe)
        is_brief = passes * max(self._site.task.frame_bytes, 32) < BRIEF_BYTES
        return Needs(PROCESS_BYTES + 3 * window, held * window, shares_process=is_ours, is_brief=is_brief)

    @property
    def disk(self) -> int:
        """About the histories' own steps, and each score and label twice: in the cache and in the curriculum."""
        strips = [segment.strip for teacher in self._teachers for segment in teacher.history.manifest.segments]
        values = sum((len(job.scorers) + self._site.task.actions) * (job.stop - job.start) for job in self.jobs)
        return sum(strip.steps.size + strip.frames.size for strip in strips) + 2 * 4 * values

    def run(self, cluster: Cluster) -> Curriculum:
        """Make whatever is missing or damaged. A sound curriculum is left as it is."""
        with self.store.claim():
            earlier, damaged = self._earlier()
            if earlier and not damaged:
                return earlier
            results = self._windows(earlier, damaged, cluster)
            manifest = self._manifest(results, cluster)
            manifest = self._labelled(manifest, cluster)
            seconds = earlier.manifest.seconds if earlier else self._seconds
            self.store.write(MANIFEST, CurriculumManifest(**dict(manifest) | {"seconds": seconds}).encode())
            if self._settings.dedupe:
                for path in {file.path for result in results.values() for file in result.scores.values()}:
                    self.store.delete(path)
        return Curriculum(self.store)

    @property
    def _strongest_function(self) -> Function | None:
        return self._strongest.live or (self._strongest.network() if self._strongest.blueprint else None)

    def _earlier(self) -> tuple[Curriculum | None, set[File]]:
        with suppress(NoManifestError, DamagedError):
            earlier = Curriculum(self.store)
            if earlier.manifest.parents == self._parents:
                return earlier, {file for file in earlier.manifest.files() if not self.store.holds(file)}
        return None, set()

    def _scorer(self, pick: Pick) -> Scorer:
        teacher = self._teachers[pick.teacher]
        return Scorer(teacher.network(pick.snapshot), teacher.network())

    def _windows(self, earlier: Curriculum | None, damaged: set[File], cluster: Cluster) -> Results:
        results = _sound_windows(earlier.manifest, damaged) if earlier and not self._settings.dedupe else {}
        jobs = [job for job in self.jobs if job.pick not in results]
        made = cluster.map(make_window, jobs, self.needs, "scoring", here=bool(self._strongest.live))
        self.computed = sum(result.computed for result in made)
        self._seconds += sum(result.seconds for result in made)
        results |= {job.pick: result for job, result in zip(jobs, made, strict=True)}
        return dict(sorted(results.items()))

    def _manifest(self, results: Results, cluster: Cluster) -> CurriculumManifest:
        scores, stages = self._deduped(results, cluster) if self._settings.dedupe else self._stages(results)
        return CurriculumManifest(
            task=self._site.task,
            preset=self._preset,
            settings=self._settings.scoring_identity(),
            parents=self._parents,
            level_games=self._settings.level_games,
            teachers=tuple(self.plan.teachers),
            strongest=self.plan.strongest,
            architecture=None,
            weights=None,
            windows=tuple(result.window for result in results.values()),
            scores=tuple(scores),
            stages=tuple(stages),
        )

    def _labelled(self, manifest: CurriculumManifest, cluster: Cluster) -> CurriculumManifest:
        strongest = self._strongest
        labeller = Labeller(name=strongest.history.store.folder, gives=strongest.gives, returns=strongest.returns)
        network = strongest.network() if strongest.blueprint else None
        windows = manifest.windows
        if self._maker:
            windows = tuple(window.model_copy(update={"labels": None}) for window in windows)
            unlabelled = Curriculum(self.store, manifest.model_copy(update={"windows": windows}))
            choosing = unlabelled, self._candidates(), self._maker, self._settings, self._folder, cluster
            network, labeller = choose_labeller(*choosing)
            jobs = [LabelJob(self._site, window, network) for window in windows]
            labelled = cluster.map(label_window, jobs, self.needs, "labelling")
            windows = tuple(result.window for result in labelled)
            self._seconds += labeller.cost.seconds + sum(result.seconds for result in labelled)
        changes: dict = {"windows": windows, "labeller": labeller}
        if network:
            architecture = network.blueprint.architecture
            if isinstance(architecture, Own):
                architecture = architecture.model_copy(update={"code": network.blueprint.code.hash})
            file = self.store.put("teacher", SAFETENSORS, encode_weights(network.weights()))
            changes |= {"architecture": architecture, "weights": file}
        return manifest.model_copy(update=changes)

    def _candidates(self) -> list[Candidate]:
        ranked = sorted(zip(self.plan.teachers, self._teachers, strict=True), key=lambda pair: -(pair[0].strength or 0))
        return [Candidate(listed.name, one.network(), one.returns) for listed, one in ranked if one.blueprint]

    def _stages(self, results: Results) -> tuple[list[Scores], list[Stage]]:
        window_index = {pick: index for index, pick in enumerate(results)}
        entries = {
            (window, by): Scores(teacher=by.teacher, snapshot=by.snapshot, window=window_index[window], file=file)
            for window, result in results.items()
            for by, file in result.scores.items()
        }
        entry_index = {pair: index for index, pair in enumerate(entries)}
        stages = [
            Stage(
                low=low,
                teachers=None if len(changed) == len(self._teachers) else tuple(changed),
                matches=tuple(entry.match for entry in changed.values()),
                windows=tuple(window_index[entry.window] for entry in changed.values()),
                scores=tuple(tuple(entry_index[one.window, by] for by in one.scorers) for one in changed.values()),
            )
            for low, changed in self.plan.stages
        ]
        return list(entries.values()), stages

    def _deduped(self, results: Results, cluster: Cluster) -> tuple[list[Scores], list[Stage]]:
        current: dict[int, Entry] = {}
        whole = []
        jobs = []
        for index, stage in enumerate(self.plan.stages):
            current |= stage.changed
            whole.append(entries := list(current.values()))
            windows = [results[entry.window].window for entry in entries]
            files = [{by: results[entry.window].scores[by] for by in entry.scorers} for entry in entries]
            scorers = {by: self._scorer(by) for entry in entries for by in entry.scorers}
            jobs.append(StageJob(self._site, index, windows, files, scorers))
        simulated = cluster.map(dedupe_stage, jobs, self.needs, "simulating")
        self._seconds += sum(result.seconds for result in simulated)
        window_index = {pick: index for index, pick in enumerate(results)}
        scores: list[Scores] = []
        stages = []
        for planned, entries, result in zip(self.plan.stages, whole, simulated, strict=True):
            indices = tuple(window_index[entry.window] for entry in entries)
            listed = []
            for window, file in zip(indices, result.scores, strict=True):
                listed.append((len(scores),) if file else ())
                scores += [Scores(teacher=None, snapshot=None, window=window, file=file)] if file else []
            matches = tuple(entry.match for entry in entries)
            stages.append(
                Stage(
                    low=planned.low,
                    matches=matches,
                    windows=indices,
                    scores=tuple(listed),
                    perplexity=result.perplexity,
                )
            )
        return scores, stages


def _has_progress(teacher: Taken) -> bool:
    """Eq. 4 differentiates a TD loss, so it needs weights that give values."""
    blueprint = teacher.blueprint
    return blueprint is not None and teacher.gives == "values" and not isinstance(blueprint.architecture, Onnx)


def _sound_windows(manifest: CurriculumManifest, damaged: set[File]) -> Results:
    results = [WindowResult(window, {}) for window in manifest.windows]
    for entry in manifest.scores:
        assert entry.teacher is not None and entry.snapshot is not None
        results[entry.window].scores[Pick(entry.teacher, entry.snapshot)] = entry.file
    return {
        Pick(result.window.teacher, result.window.snapshot): result
        for result in results
        if not damaged & {*files_in(result.window), *result.scores.values()}
    }
