"""TensorBoard logs under CleanRL's metric names, so that both can be drawn on one chart."""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

from ..datasets.store import Store

# For each of our tables, its step column and the names of its other columns.
NAMES = {
    "games": ("end_step", {"score": "charts/episodic_return", "length": "charts/episodic_length"}),
    "metrics": ("step", {"loss": "losses/td_loss", "q_value": "losses/q_values", "epsilon": "charts/epsilon"}),
    "evaluations": ("step", {"score": "eval/episodic_return"}),
    "matches": ("step", {"stage": "charts/stage"}),
}


class Board:
    """Writes only where TensorBoard is installed and the folder is local. Events after `step` are withdrawn."""

    def __init__(self, store: Store, step: int) -> None:
        self._store, self._writer = store, None
        if store.is_local and find_spec("tensorboard"):
            from torch.utils.tensorboard import SummaryWriter

            self._writer = SummaryWriter((store / "tensorboard").local_path, purge_step=step + 1, max_queue=1000)

    def log(self, table: str, row: Mapping[str, Any]) -> None:
        if self._writer:
            step, names = row[NAMES[table][0]], NAMES[table][1]
            scalars = {name: row[column] for column, name in names.items() if row[column] is not None}
            if table == "metrics":
                scalars["charts/SPS"] = step / row["seconds"]
            with self._store.failing("write", "tensorboard"):
                for name, value in scalars.items():
                    self._writer.add_scalar(name, value, step)

    def close(self) -> None:
        if self._writer:
            with self._store.failing("write", "tensorboard"):
                self._writer.close()
