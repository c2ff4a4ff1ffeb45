"""From finished histories to a curriculum: plan it, map the scoring task over its windows, publish the manifest."""

import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import safetensors.numpy

from ...datasets.curriculum import Curriculum, CurriculumManifest, Scores, Stage
from ...datasets.errors import DamagedError
from ...datasets.history import History
from ...datasets.manifest import MANIFEST, NoManifestError, identity
from ...datasets.stages import Pick
from ...datasets.store import File, Store
from ...trainer.settings import Settings
from ..execution.cluster import Cluster
from ..training import PROCESS_BYTES
from .dedupe import StageJob, dedupe_stage
from .plan import plan
from .windows import Scorer, StoredNetwork, WindowJob, WindowResult, make_window


class Scoring:
    """One curriculum of a game's `folder`. Its name holds a hash of all that shapes it, so none is overwritten.

    `factory` is the user's `module:factory` for histories that are not of our architectures.
    """

    def __init__(
        self, folder: Store, histories: Sequence[History], settings: Settings, factory: str | None = None
    ) -> None:
        self._histories, self._settings, self._cache = histories, settings, folder / "cache"
        self._builders = [h.manifest.architecture or (factory if h.manifest.snapshots else None) for h in histories]
        self._parents = tuple(history.identity for history in histories)
        self.plan = plan(histories, settings, [builder is not None for builder in self._builders])
        shape = identity(self._parents, settings.scoring_identity(), factory, sorted(self.plan.spans.items()))
        self.store = folder / "curricula" / f"teachers-{len(histories)}-lead-{settings.lead}-{shape[:8]}"
        self.computed = 0

    @cached_property
    def jobs(self) -> list[WindowJob]:
        """The longest first, so that no worker is left with a long one at the end."""
        labeller = self._network(Pick(self.plan.strongest, -1)) if self._builders[self.plan.strongest] else None
        jobs = []
        for pick, picks in self.plan.pairs.items():
            history, (start, stop) = self._histories[pick.teacher], self.plan.spans[pick]
            part = history.part(start, stop + self._settings.n_step * history.manifest.lanes)
            scorers = {scorer: self._scorer(scorer) for scorer in picks}
            jobs.append(WindowJob(part, pick, start, stop, labeller, scorers, self._settings, self.store, self._cache))
        return sorted(jobs, key=lambda job: -len(job.scorers) * (job.stop - job.start))

    @property
    def memory(self) -> int:
        """A task holds two segments, its window, and the window's copy on the device."""
        game = self._histories[0].game
        longest = max(stop - start for start, stop in self.plan.spans.values())
        windows = 4 + (len(self._histories) if self._settings.dedupe else 0)
        return PROCESS_BYTES + windows * longest * game.frame_bytes

    @property
    def disk(self) -> int:
        """About the histories' own steps, and each score and label twice: in the cache and in the curriculum."""
        strips = [segment.strip for history in self._histories for segment in history.manifest.segments]
        values = sum((len(job.scorers) + job.history.game.actions) * (job.stop - job.start) for job in self.jobs)
        return sum(strip.steps.size + strip.frames.size for strip in strips) + 2 * 4 * values

    def run(self, cluster: Cluster) -> Curriculum:
        """Make whatever is missing or damaged. A sound curriculum is left as it is."""
        started = time.monotonic()
        with self.store.claim():
            earlier, damaged = self._earlier()
            if earlier and not damaged:
                return earlier
            results = _sound_windows(earlier.manifest, damaged) if earlier and not self._settings.dedupe else {}
            jobs = [job for job in self.jobs if job.pick not in results]
            made = cluster.map(make_window, jobs, self.memory, "scoring")
            self.computed = sum(result.computed for result in made)
            results |= {job.pick: result for job, result in zip(jobs, made, strict=True)}
            results = dict(sorted(results.items()))
            scores, stages = self._deduped(results, cluster) if self._settings.dedupe else self._stages(results)
            strongest = self._histories[self.plan.strongest]
            weights = strongest.manifest.architecture and safetensors.numpy.save(strongest.final_weights())
            manifest = CurriculumManifest(
                game=strongest.game,
                settings=self._settings.scoring_identity(),
                parents=self._parents,
                level_games=self._settings.level_games,
                teachers=tuple(self.plan.teachers),
                strongest=self.plan.strongest,
                architecture=strongest.manifest.architecture,
                weights=self.store.put("teacher", ".safetensors", weights) if weights else None,
                windows=tuple(result.window for result in results.values()),
                scores=tuple(scores),
                stages=tuple(stages),
                seconds=earlier.manifest.seconds if earlier else time.monotonic() - started,
            )
            self.store.write(MANIFEST, manifest.encode())
            if self._settings.dedupe:
                for path in {f.path for r in results.values() for f in r.scores.values()}:
                    self.store.delete(path)
        return Curriculum(self.store)

    def _earlier(self) -> tuple[Curriculum | None, set[File]]:
        with suppress(NoManifestError, DamagedError):
            earlier = Curriculum(self.store)
            if earlier.manifest.parents == self._parents:
                return earlier, {file for file in earlier.manifest.files() if not self.store.holds(file)}
        return None, set()

    def _network(self, pick: Pick) -> StoredNetwork:
        history, builder = self._histories[pick.teacher], self._builders[pick.teacher]
        assert builder
        return StoredNetwork(history.store, history.manifest.snapshots[pick.snapshot].weights, builder)

    def _scorer(self, pick: Pick) -> Scorer:
        return Scorer(self._network(pick), self._network(Pick(pick.teacher, -1)))

    def _stages(self, results: dict[Pick, WindowResult]) -> tuple[list[Scores], list[Stage]]:
        window_index = {pick: index for index, pick in enumerate(results)}
        entries = {
            (window, by): Scores(teacher=by.teacher, snapshot=by.snapshot, window=window_index[window], file=file)
            for window, result in results.items()
            for by, file in result.scores.items()
        }
        entry_index = {pair: index for index, pair in enumerate(entries)}
        stages = [
            Stage(
                low=stage.low,
                matches=tuple(stage.matches),
                windows=tuple(window_index[window] for window in stage.windows),
                scores=tuple(
                    tuple(entry_index[window, by] for by in picks)
                    for window, picks in zip(stage.windows, stage.scorers, strict=True)
                ),
            )
            for stage in self.plan.stages
        ]
        return list(entries.values()), stages

    def _deduped(self, results: dict[Pick, WindowResult], cluster: Cluster) -> tuple[list[Scores], list[Stage]]:
        jobs = [
            StageJob(
                index,
                self._histories[0].game,
                [results[window].window for window in stage.windows],
                [
                    {by: results[w].scores[by] for by in picks}
                    for w, picks in zip(stage.windows, stage.scorers, strict=True)
                ],
                {by: self._scorer(by) for picks in stage.scorers for by in picks},
                self._settings,
                self.store,
                self._cache,
            )
            for index, stage in enumerate(self.plan.stages)
        ]
        scores: list[Scores] = []
        stages = []
        simulated = cluster.map(dedupe_stage, jobs, self.memory, "simulating")
        for stage, result in zip(self._stages(results)[1], simulated, strict=True):
            entries = []
            for window, file in zip(stage.windows, result.scores, strict=True):
                entries.append((len(scores),) if file else ())
                scores += [Scores(teacher=None, snapshot=None, window=window, file=file)] if file else []
            stages.append(stage.model_copy(update={"scores": tuple(entries), "perplexity": result.perplexity}))
        return scores, stages


def _sound_windows(manifest: CurriculumManifest, damaged: set[File]) -> dict[Pick, WindowResult]:
    results = [WindowResult(window, {}) for window in manifest.windows]
    for entry in manifest.scores:
        assert entry.teacher is not None and entry.snapshot is not None
        results[entry.window].scores[Pick(entry.teacher, entry.snapshot)] = entry.file
    return {
        Pick(window.teacher, window.snapshot): WindowResult(window, scores)
        for window, scores, _ in results
        if not damaged & {window.shard.steps, window.shard.frames, window.labels, *scores.values()}
    }
