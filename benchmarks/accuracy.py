"""How far progress scores are from per-sample autograd in float64, on snapshots of a real Atari teacher.

python benchmarks/accuracy.py HISTORY
"""

import copy
import sys

import numpy as np
from peers import oracles

from tutelage import open_history
from tutelage.datasets.steps import ReturnRule
from tutelage.trainer.blueprint import Blueprint
from tutelage.trainer.devices.device import Device
from tutelage.trainer.progress import LoadedWindow

history = open_history(sys.argv[1])
rng = np.random.default_rng(0)
manifest = history.manifest
size = 128 * history.manifest.lanes
loss = manifest.settings["n_step"], manifest.settings["gamma"]
for index in np.unique(np.linspace(0, len(manifest.snapshots) - 2, 4).astype(int)):
    step = manifest.snapshots[index].step
    rows = rng.choice(size, 200, replace=False)
    strip = history.strip(step - size, step)
    networks = [Blueprint(history.task, manifest.architecture).load(history.snapshot(i)) for i in (index, -1)]
    found = {
        precision: LoadedWindow(strip, size, ReturnRule(n_step=loss[0], gamma=loss[1]), device).scores(
            *map(device.place, copy.deepcopy(networks))
        )[rows]
        for precision in ("fast", "float32")
        for device in [Device(precision=precision)]
    }
    batch = oracles.window_batch(strip, rows, *loss)
    exact = oracles.autograd_scores(*(network.cpu().double() for network in networks), batch).numpy()
    errors = {name: np.linalg.norm(scores - exact) / np.linalg.norm(exact) for name, scores in found.items()}
    print(f"snapshot at step {step:,}: relative L2 error", *(f"{name} {error:.1e}" for name, error in errors.items()))
