"""Every setting, as one flat frozen record.

A default here is what data that lacks the setting implies, so it never changes. The tuned values are in `presets`.
"""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel, Field, model_validator

from ..datasets.architecture import Builtin
from ..datasets.clock import Schedule
from ..datasets.frozen import Frozen
from ..datasets.sampling import Sampling
from ..datasets.steps import ReturnRule

Trigger = Literal["early", "importance", "mistake", "ask-important", "ask-uncertain", "ask-correcting"]


class Learning(Frozen):
    """What shapes any learner, teacher or student. All periods are in agent steps."""

    steps: int = Field(1_000_000, ge=0, description="The step budget")
    target_level: float | None = Field(None, description="Stop at this level")
    level_games: int = Field(16, ge=1, le=10**6, description="Games averaged into the level")
    lanes: int = Field(16, ge=1, le=1024, description="Games played in parallel")
    network: Literal["nature", "small"] = Field("nature", description="The built-in network's size")
    encoder: Literal["classic", "fitted"] = Field("classic", description="The papers' layers, or ours for the size")
    layer_norm: bool = Field(True, description="LayerNorm on the hidden layer")
    dueling: bool = Field(True, description="Q as a value plus centred advantages")
    standardise: bool = Field(True, description="Centre and scale inputs by the first steps that are learned from")
    scale_values: bool = Field(False, description="Learn values in units of their own running size")
    precision: Literal["fast", "float32"] = Field("fast", description="`fast` is bfloat16 where it is native")
    batch_size: int = Field(32, ge=1, description="Steps in a minibatch")
    update_every: int = Field(4, ge=1, description="Steps between updates")
    sync_every: int = Field(1000, ge=1, description="Steps between copies to the target network")
    double: bool = Field(True, description="The online network picks the action that the target network values")
    warmup_steps: int = Field(5000, ge=0, description="Steps before the first online update")
    replay_size: int = Field(100_000, ge=1, description="Frames in the replay")
    learning_rate: Schedule = Field(((0, 2.5e-4),), description="Adam's step size")
    final_rate: float = Field(1.0, ge=0, le=1, description="The share of it that is left at the end of the budget")
    adam_epsilon: float = Field(1e-4, gt=0, description="Adam's ε")
    weight_decay: float = Field(0.0, ge=0, description="An update shrinks each weight by this times the step size")
    average: float = Field(0.0, ge=0, lt=1, description="The decay, each update, of the averaged weights that are kept")
    epsilon: Schedule = Field(((0, 1.0), (50_000, 0.01)), description="ε: the chance of a random action")
    holding_lanes: float = Field(0.0, ge=0, le=1, description="The share of lanes that hold a random action a while")
    snapshot_every: int = Field(20_000, ge=1, description="Steps between a teacher's snapshots")


class Measuring(Frozen):
    """How a learner is watched. None of it changes what is learned, so it is no part of an identity."""

    eval_every: int | None = Field(None, ge=1, description="Steps between evaluations while training")
    eval_games: int = Field(8, ge=1, description="Games in such an evaluation")
    final_games: int = Field(30, ge=0, description="Games in the evaluation that ends a run")
    eval_epsilon: float = Field(0.001, ge=0, le=1, description="ε in evaluation games")


class Scoring(Frozen):
    """What shapes a curriculum."""

    lead: int = Field(2, ge=0, description="Snapshots between the match and its window")
    window_games: int | None = Field(None, ge=1, description="Games' worth of steps in a window; else one interval")
    dedupe: int = Field(0, ge=0, description="Rounds of the simulation of thesis §4.4")
    labeller: Literal["teacher", "auto", "best"] = Field("teacher", description="Whose outputs become the labels")
    labeller_games: int = Field(32, ge=1, description="Games that each candidate for that plays")
    labeller_sync: int = Field(100, ge=1, description="Updates between the offline candidate's target copies")
    labeller_passes: float = Field(4.0, gt=0, description="How often the offline candidate draws each recorded step")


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
    sharpness: float | None = Field(
        None, gt=0, description="The labels' own temperature, as a share of their mean gap; else `temperature`"
    )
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


class Settings(Learning, Measuring, Scoring, Sampling, Teaching):
    """All of the above. The fields here are no part of an identity either."""

    method: str = Field("tutor", description="A named choice of the teaching settings")
    checkpoint_every: int = Field(20_000, ge=1, description="Steps between checkpoints")
    compile: bool = Field(False, description="On a GPU, compile the update: slower to start, and then faster")

    @model_validator(mode="after")
    def _means_something(self) -> "Settings":
        # Five frames a step: a one-step game brings a whole stack.
        least = 5 * self.lanes * (self.n_step + 1)
        if self.replay_size < least:
            raise ValueError(f"replay_size must be at least {least} with {self.lanes} lanes and n_step {self.n_step}")
        if not self.steps and not self.offline_updates:
            raise ValueError("steps=0 learns from offline updates alone, and offline_updates is 0 here")
        if self.live_labels and self.imitate != "labels":
            raise ValueError(f"live_labels needs imitate=labels, not imitate={self.imitate}")
        if self.imitate != "none" and not (self.uses_windows or self.live_labels):
            raise ValueError(f"imitate={self.imitate} has nothing to imitate with stage=none and no offline_updates")
        if self.imitate == "labels" and not (self.label_weight or self.kl_weight):
            raise ValueError("imitate=labels needs a label_weight or a kl_weight above 0")
        if self.fade and self.imitate == "none":
            raise ValueError("fade scales imitation, and imitate is none")
        if self.advice != "none" and not self.advice_budget:
            raise ValueError(f"advice={self.advice} needs an advice_budget above 0")
        return self

    @property
    def architecture(self) -> Builtin:
        return Builtin(**{name: getattr(self, name) for name in Builtin.model_fields if name != "gives"})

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
        return self.of(Learning, Sampling, Teaching) if self.taught else self.of(Learning, ReturnRule)

    def scoring_identity(self) -> dict[str, Any]:
        """The settings on which a curriculum depends."""
        simulated = ("alpha", "floor", "batch_size", "learning_rate", "adam_epsilon") if self.dedupe else ()
        return self.of(Scoring, ReturnRule, also=("level_games", "precision", *simulated))

    def of(self, *groups: type[BaseModel], also: tuple[str, ...] = ()) -> dict[str, Any]:
        return self.model_dump(mode="json", include={name for g in groups for name in g.model_fields} | set(also))


def with_implied(stored: Mapping[str, Any], *groups: type[BaseModel], also: tuple[str, ...] = ()) -> dict[str, Any]:
    """Those groups' settings as stored data has them, with the implied value of each that it lacks."""
    implied = Settings().of(*groups, also=also)
    return {name: stored.get(name, value) for name, value in implied.items()}


def returns_learned(stored: Mapping[str, Any]) -> ReturnRule | None:
    """What the outputs of a learner with these stored settings are sums of; None if we did not train them to be any.

    Studying only the order of labels leaves the outputs at any height, and TD takes long to bring them back.
    """
    studied_labels = stored.get("offline_updates") and stored.get("imitate") == "labels"
    studied_order_alone = studied_labels and not (stored.get("label_weight") or stored.get("offline_td"))
    if "gamma" not in stored or studied_order_alone:
        return None
    return ReturnRule.model_validate(with_implied(stored, ReturnRule))
