"""The functions that label and score windows, in a form that can be sent to a worker."""

from typing import NamedTuple, Protocol

from torch import nn

from ...datasets.encoding import decode_weights
from ...datasets.files import File, read
from ...datasets.manifest import identity
from ...datasets.store import Store
from ...trainer.blueprint import Blueprint
from ...trainer.networks import Weights


class Function(Protocol):
    @property
    def identity(self) -> str: ...
    def load(self) -> nn.Module: ...


class StoredNetwork(NamedTuple):
    """Weights, and the way to rebuild their function."""

    store: Store
    file: File
    blueprint: Blueprint

    @property
    def identity(self) -> str:
        return identity(self.file.sha256, self.blueprint.architecture.model_dump(mode="json"), self.blueprint.code.hash)

    def weights(self) -> Weights:
        return decode_weights(read(self.store, self.file), f"{self.store.name}/{self.file.path}")

    def load(self) -> nn.Module:
        self.blueprint.code.require_unchanged()
        return self.blueprint.load(self.weights())


class LiveFunction(NamedTuple):
    """The user's own object, which cannot be stored and stays in their process."""

    module: nn.Module
    identity: str

    def load(self) -> nn.Module:
        return self.module


class Scorer(NamedTuple):
    snapshot: StoredNetwork
    final: StoredNetwork
