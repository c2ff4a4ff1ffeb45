"""What is rebuilt from storage or replay equals what was played."""

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
import zarr
from toys import SPELL, plain_return, spelled

from tutelage import TutelageError, open_history
from tutelage.datasets.encoding import decode_arrays, encode_arrays
from tutelage.datasets.history import TrainingManifest
from tutelage.datasets.journal import Journal
from tutelage.datasets.steps import ReturnRule, gather_obs
from tutelage.datasets.store import Store
from tutelage.trainer.batches import FramePool, pack, row_type, unpack
from tutelage.trainer.devices.device import Device
from tutelage.trainer.replay import Replay
from tutelage.trainer.settings import Settings


def write_history(path, rounds, lanes, seed=0):
    played, truth = spelled(rounds, lanes, seed)
    journal = Journal(Store(path), TrainingManifest(kind="history", task=SPELL, lanes=lanes))
    for t, one in enumerate(played):
        journal.add(one)
        if t % 7 == 6:
            journal.checkpoint()
    journal.finish()
    for step in truth[-1]:
        step["truncated"] = not step["terminated"]
    return open_history(path), truth


@pytest.mark.parametrize("lanes", [1, 3, 8])
def test_any_range_of_transitions_equals_what_was_played(tmp_path, lanes):
    history, truth = write_history(tmp_path, 40, lanes, seed=lanes)
    flat = [step for row in truth for step in row]
    rng = np.random.default_rng(0)
    ranges = [(0, len(flat)), *(sorted(rng.choice(len(flat) + 1, 2, replace=False).tolist()) for _ in range(10))]
    for start, stop in ranges:
        batch = history.transitions(start, stop)
        for name in flat[0]:
            np.testing.assert_array_equal(batch[name], [step[name] for step in flat[start:stop]], err_msg=name)
        np.testing.assert_array_equal(batch.lane + 1, batch.obs[:, -1, 0])


def test_steps_outside_a_history_are_refused(tmp_path):
    history, _ = write_history(tmp_path, 10, 2)
    with pytest.raises(TutelageError, match="holds steps 0 to 20"):
        history.transitions(5, 21)


@pytest.mark.parametrize("n_step", [1, 3, 5])
def test_returns_of_a_window_across_segments_follow_the_definition(tmp_path, n_step):
    history, truth = write_history(tmp_path, 60, 3)
    for first, last in [(5, 30), (14, 21), (50, 60)]:
        strip = history.strip(3 * first, min(180, 3 * (last + n_step)))
        returns = strip.returns(3 * (last - first), ReturnRule(n_step=n_step, gamma=0.9))
        bootstrap = gather_obs(strip.frames, returns.bootstrap, SPELL)
        for row in range(3 * (last - first)):
            value, discount, obs = plain_return(truth, first + row // 3, row % 3, n_step, 0.9)
            assert (returns.value[row], returns.discount[row]) == pytest.approx((value, discount))
            np.testing.assert_array_equal(bootstrap[row], obs)


@pytest.mark.parametrize(("lanes", "n_step"), [(1, 1), (3, 3), (8, 5)])
def test_replay_serves_true_recent_steps_as_its_ring_wraps(lanes, n_step):
    settings = Settings(
        lanes=lanes, n_step=n_step, gamma=0.9, replay_size=37 * lanes, imitate="labels", live_labels=True
    )
    pool = FramePool(SPELL, settings.replay_size + 11, Device("cpu"))
    pool.reserve(11)
    replay = Replay(SPELL, settings, pool)
    rng = np.random.default_rng(0)
    played, truth = spelled(120, lanes)
    place = {tuple(step["obs"][-1]): (t, lane) for t, row in enumerate(truth) for lane, step in enumerate(row)}
    for now, one in enumerate(played):
        replay.add(one, labels=np.full((lanes, 5), now))
        if now + 1 < n_step:
            assert len(replay) == 0
            continue
        rows = np.zeros(20, row_type(SPELL))
        replay.fill(rows, rng)
        batch = unpack(torch.from_numpy(pack(rows)), rows.dtype)
        for i, obs in enumerate(pool.obs(batch["obs"]).numpy()):
            t, lane = place[tuple(obs[-1])]
            value, discount, bootstrap = plain_return(truth, t, lane, n_step, 0.9)
            assert now - 37 < t <= now - n_step + 1
            np.testing.assert_array_equal(obs, truth[t][lane]["obs"])
            np.testing.assert_array_equal(pool.obs(batch["bootstrap"])[i], bootstrap)
            assert (batch["action"][i], batch["teacher_q"][i, 4]) == (truth[t][lane]["action"], t)
            assert (batch["n_step_return"][i].item(), batch["discount"][i].item()) == pytest.approx(
                (value, discount), abs=1e-6
            )


def test_plain_zarr_and_pyarrow_read_a_segment(tmp_path):
    history, truth = write_history(tmp_path, 20, 2)
    stored = history.manifest.segments[1].strip
    frames = zarr.open_group(zarr.storage.ZipStore(tmp_path / stored.frames.path), mode="r")["frames"]
    for row in pq.read_table(tmp_path / stored.steps.path).to_pylist():
        step = truth[row["step"] // 2][row["lane"]]
        np.testing.assert_array_equal(frames[row["frame"] : row["frame"] + 4], step["obs"])
        assert row["reward"] == step["reward"]


@pytest.mark.parametrize("shape", [(), (0,), (0, 3), (5,), (300, 84, 84), (2, 3, 4, 5)])
@pytest.mark.parametrize("dtype", ["bool", "uint8", "float32"])
def test_arrays_survive_encoding(shape, dtype):
    arrays = {"a.b": np.random.default_rng(0).integers(3, size=shape).astype(dtype), "zeros": np.zeros(shape, dtype)}
    decoded = decode_arrays(encode_arrays(arrays), "test")
    for name, array in arrays.items():
        np.testing.assert_array_equal(decoded[name], array, strict=True)
