"""How far progress scores are from per-sample autograd in float64, on snapshots of a real Atari teacher.

python benchmarks/accuracy.py HISTORY
"""

import sys

import numpy as np
from peers import oracles

from tutelage import open_history
from tutelage.trainer.devices.device import Device
from tutelage.trainer.networks import load_network
from tutelage.trainer.progress import LoadedWindow

history, rng = open_history(sys.argv[1]), np.random.default_rng(0)
manifest, size = history.manifest, 128 * history.manifest.lanes
loss = manifest.settings["n_step"], manifest.settings["gamma"]
for index in np.unique(np.linspace(0, len(manifest.snapshots) - 2, 4).astype(int)):
    step, rows = manifest.snapshots[index].step, rng.choice(size, 200, replace=False)
    strip = history.strip(step - size, step)
    networks = [load_network(history.game, manifest.architecture, history.snapshot(i)) for i in (index, -1)]
    found = {
        precision: LoadedWindow(strip, size, *loss, device).scores(*map(device.place, networks))[rows]
        for precision in ("fast", "float32")
        for device in [Device(precision=precision)]
    }
    batch = oracles.window_batch(strip, rows, *loss)
    exact = oracles.autograd_scores(*(network.cpu().double() for network in networks), batch).numpy()
    errors = {name: np.linalg.norm(scores - exact) / np.linalg.norm(exact) for name, scores in found.items()}
    print(f"snapshot at step {step:,}: relative L2 error", *(f"{name} {error:.1e}" for name, error in errors.items()))
