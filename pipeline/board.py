"""TensorBoard logs under CleanRL's metric names, so that both can be drawn on one chart."""

import time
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
FLUSH_SECONDS = 10


class Board:
    """Writes only where TensorBoard is installed and the folder is local. Events after `step` are withdrawn."""

    def __init__(self, store: Store, step: int) -> None:
        self._store = store
        self._is_on = store.is_local and find_spec("tensorboard") is not None
        self._resumed_at = step
        self._writer: Any = None
        self._waiting: list[tuple[float, str, Mapping[str, Any]]] = []

    def log(self, table: str, row: Mapping[str, Any]) -> None:
        if self._is_on:
            self._waiting.append((time.time(), table, row))
            if time.time() - self._waiting[0][0] > FLUSH_SECONDS:
                self._flush()

    def close(self) -> None:
        if self._waiting:
            self._flush()
        if self._writer:
            with self._store.failing("write", "tensorboard"):
                self._writer.close()

    def _flush(self) -> None:
        # Torch's SummaryWriter takes several times as long to import, and for each number.
        from tensorboard.compat.proto.event_pb2 import Event, SessionLog
        from tensorboard.summary.writer.event_file_writer import EventFileWriter

        with self._store.failing("write", "tensorboard"):
            if not self._writer:
                self._writer = EventFileWriter((self._store / "tensorboard").local_path, max_queue_size=10_000)
                self._writer.add_event(Event(step=self._resumed_at + 1, session_log={"status": SessionLog.START}))
            for moment, table, row in self._waiting:
                step_column, names = NAMES[table]
                scalars = {name: row[column] for column, name in names.items() if row[column] is not None}
                if table == "metrics":
                    scalars["charts/SPS"] = row["step"] / row["seconds"]
                values = [{"tag": name, "simple_value": value} for name, value in scalars.items()]
                self._writer.add_event(Event(wall_time=moment, step=row[step_column], summary={"value": values}))
            self._writer.flush()
        self._waiting = []
