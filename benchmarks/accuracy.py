"""How far the stored progress scores of a real curriculum are from per-sample autograd in float64.

python benchmarks/accuracy.py CURRICULUM TEACHERS_FOLDER
"""

import sys
from pathlib import Path

import numpy as np
from peers import oracles

from tutelage import open_curriculum, open_history
from tutelage.trainer.networks import load_network

curriculum = open_curriculum(sys.argv[1])
manifest, rng = curriculum.manifest, np.random.default_rng(0)
for index in np.unique(np.linspace(0, len(manifest.scores) - 1, 4).astype(int)):
    entry = manifest.scores[index]
    teacher = manifest.teachers[entry.teacher]
    history = open_history(Path(sys.argv[2], teacher.name))
    networks = [
        load_network(history.game, history.manifest.architecture, history.snapshot(i)).double()
        for i in (entry.snapshot, -1)
    ]
    rows = rng.choice(manifest.windows[entry.window].size, 200, replace=False)
    batch = oracles.window_batch(
        curriculum.strip(entry.window), rows, manifest.settings["n_step"], manifest.settings["gamma"]
    )
    exact = oracles.autograd_scores(*networks, batch).numpy()
    error = np.linalg.norm(curriculum.scores(index)[rows] - exact) / np.linalg.norm(exact)
    print(f"snapshot at level {teacher.snapshot_levels[entry.snapshot]:.1f}: relative L2 error {error:.1e}")
