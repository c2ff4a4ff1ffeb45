"""Every setting, as one flat frozen record. Presets and methods override these defaults."""

from typing import Any, Literal

from pydantic import BaseModel, Field, model_validator

from ..datasets.clock import Schedule
from ..datasets.frozen import Frozen
from ..datasets.sampling import Sampling
from ..datasets.task import Architecture

Trigger = Literal["early", "importance", "mistake", "ask-important", "ask-uncertain", "ask-correcting"]


class Learning(Frozen):
    """What shapes any learner, teacher or student. All periods are in agent steps."""

    steps: int = Field(1_000_000, ge=1, description="The step budget")
    target_level: float | None = Field(None, description="Stop at this level")
    level_games: int = Field(16, ge=1, description="Games averaged into the level")
    lanes: int = Field(16, ge=1, le=1024, description="Games played in parallel")
    network: Literal["nature", "small"] = Field("nature", description="The network's size")
    layer_norm: bool = Field(True, description="LayerNorm on the hidden layer")
    dueling: bool = Field(True, description="Q as a value plus centred advantages")
    standardise: bool = Field(True, description="Centre and scale images by the first steps that are learned from")
    precision: Literal["fast", "float32"] = Field("fast", description="`fast` is bfloat16 where it is native")
    batch_size: int = Field(32, ge=1, description="Steps in a minibatch")
    update_every: int = Field(4, ge=1, description="Steps between updates")
    sync_every: int = Field(1000, ge=1, description="Steps between copies to the target network")
    warmup_steps: int = Field(5000, ge=0, description="Steps before the first online update")
    replay_size: int = Field(100_000, ge=1, description="Frames in the replay")
    learning_rate: Schedule = Field(((0, 2.5e-4),), description="Adam's step size")
    adam_epsilon: float = Field(1e-4, gt=0, description="Adam's ε")
    epsilon: Schedule = Field(((0, 1.0), (50_000, 0.01)), description="ε: the chance of a random action")
    snapshot_every: int = Field(20_000, ge=1, description="Steps between a teacher's snapshots")
    eval_every: int | None = Field(None, ge=1, description="Steps between evaluations while training")
    eval_games: int = Field(8, ge=1, description="Games in such an evaluation")
    final_games: int = Field(30, ge=0, description="Games in the evaluation that ends a run")
    eval_epsilon: float = Field(0.001, ge=0, le=1, description="ε in evaluation games")


class Scoring(Frozen):
    """What shapes a curriculum."""

    lead: int = Field(2, ge=0, description="Snapshots between the match and its window")
    window_games: int | None = Field(None, ge=1, description="Games' worth of steps in a window; else one interval")
    dedupe: int = Field(0, ge=0, description="Rounds of the simulation of thesis §4.4")


class Teaching(Frozen):
    """How a student learns from what is drawn, and from a live teacher."""

    imitate: Literal["none", "actions", "labels"] = Field("actions", description="What the teacher's rows add to TD")
    share: Schedule = Field(((0, 0.5), (100_000, 0.2), (1_000_000, 0.02)), description="δ: the teacher's rows")
    fade: bool = Field(False, description="Scale imitation by 1 − the teacher-normalised level")
    match_every: int = Field(2000, ge=1, description="Steps between matches")
    margin: float = Field(0.8, ge=0, description="l(a, a′) of the margin loss")
    margin_weight: float = Field(0.05, ge=0, description="λ: the weight of the margin loss")
    label_weight: float = Field(1.0, ge=0, description="The weight of the squared error to the labels")
    kl_weight: float = Field(0.03, ge=0, description="The weight of the KL divergence from the labels")
    temperature: float = Field(0.03, gt=0, description="The softmax temperature of that divergence")
    live_labels: bool = Field(False, description="The live teacher labels the student's own steps")
    offline_updates: int = Field(0, ge=0, description="Updates on the curriculum before the first step")
    offline_stage: Literal["best", "all"] = Field("all", description="Which windows those updates draw from")
    offline_td: bool = Field(False, description="Whether those updates include the TD loss")
    offline_learning_rate: float = Field(
        1e-3, gt=0, le=1, description="Their first step size; it falls to the online one"
    )
    advice: Literal["none", "action", "value"] = Field("none", description="What the live teacher advises")
    advice_budget: float = Field(0.02, ge=0, le=1, description="Pieces of advice, as a share of `steps`")
    trigger: Trigger = Field("early", description="When advice is asked for and given")
    importance_threshold: float = Field(0.1, ge=0, description="The teacher's importance at which it advises")
    ask_threshold: float = Field(0.1, ge=0, description="The student's importance that decides whether it asks")


class Settings(Learning, Scoring, Sampling, Teaching):
    """All of the above. The two fields here change no result, so they are no part of a run's identity."""

    method: str = Field("tutor", description="A named choice of the teaching settings")
    checkpoint_every: int = Field(20_000, ge=1, description="Steps between checkpoints")

    @model_validator(mode="after")
    def _replay_holds_a_return(self) -> "Settings":
        # Five frames a step: a one-step game brings a whole stack.
        least = 5 * self.lanes * (self.n_step + 1)
        if self.replay_size < least:
            raise ValueError(f"replay_size must be at least {least} with {self.lanes} lanes and n_step {self.n_step}")
        return self

    @property
    def architecture(self) -> Architecture:
        return Architecture(**{name: getattr(self, name) for name in Architecture.model_fields})

    @property
    def uses_live_teacher(self) -> bool:
        return self.advice != "none" or self.live_labels

    @property
    def uses_windows(self) -> bool:
        return self.stage != "none" or self.offline_updates > 0

    @property
    def taught(self) -> bool:
        return self.uses_windows or self.uses_live_teacher

    def learning_identity(self) -> dict[str, Any]:
        """The settings on which this learner's result depends."""
        return self._of(Learning, Sampling, Teaching) if self.taught else self._of(Learning, also=("n_step", "gamma"))

    def scoring_identity(self) -> dict[str, Any]:
        """The settings on which a curriculum depends."""
        simulated = ("alpha", "floor", "batch_size", "learning_rate", "adam_epsilon") if self.dedupe else ()
        return self._of(Scoring, also=("level_games", "n_step", "gamma", "precision", *simulated))

    def _of(self, *groups: type[BaseModel], also: tuple[str, ...] = ()) -> dict[str, Any]:
        return self.model_dump(mode="json", include={name for g in groups for name in g.model_fields} | set(also))
