"""Time and peak memory of every command and public function on an Atari game, at one size and at ten times that.

The learners make few updates, so that all other costs show. Start-up is included.

python benchmarks/everything.py [GAME]
"""

import json
import sys
import tempfile
from pathlib import Path

import torch
from scale import cli, measured
from torch import nn

from tutelage.trainer.environments.names import find_game

GAME = sys.argv[1] if len(sys.argv) > 1 else "boxing"
SIZES = (2000, 20_000)
# Each runs in a fresh interpreter, with `history`, `curriculum`, `folder`, `game` and `steps` set.
FUNCTIONS = {
    "`transitions`, all steps": "tutelage.open_history(history).transitions()",
    "`sample`, as many steps": """
sampler = tutelage.open_curriculum(curriculum).sampler()
for _ in range(steps // 128): sampler.sample(128)""",
    "`CurriculumDataset`, likewise": """
batches = iter(tutelage.CurriculumDataset(tutelage.open_curriculum(curriculum).sampler(), 128))
for _ in range(steps // 128): next(batches)""",
    "`Recorder`, likewise": """
import numpy as np
played = tutelage.open_history(history).transitions(0, 400)
with tutelage.Recorder(folder + "/own", game) as recorder:
    for t in np.arange(steps) % 100 * 4:
        recorder.add(played.obs[t], played.action[t], 0, played.next_obs[t], False, t == 396)""",
    "`progress_scores`, a linear model": """
import torch
x, weights, final = torch.randn(steps, 512), torch.randn(512), torch.randn(512)
tutelage.progress_scores(lambda at: (x @ at).square(), weights, final)""",
}


def cleanrl_file(path):
    convolutions = [nn.Conv2d(4, 32, 8), nn.ReLU(), nn.Conv2d(32, 64, 4), nn.ReLU(), nn.Conv2d(64, 64, 3), nn.ReLU()]
    top = [nn.Flatten(), nn.Linear(3136, 512), nn.ReLU(), nn.Linear(512, find_game(GAME).actions)]
    torch.save(nn.ModuleDict({"network": nn.Sequential(*convolutions, *top)}).state_dict(), path)
    return path


def column(folder, steps):
    settings = {"lanes": 4, "update_every": 100, "warmup_steps": 400, "snapshot_every": steps // 4, "epsilon": 0.1}
    settings |= {"offline_updates": 20, "eval_games": 1, "final_games": 1, "eval_epsilon": 0.05}
    cells = {}

    def timed(name, *words):
        cells[name], out = cli(*words)
        return json.loads(out)["paths"]

    def learning(root):
        assignments = [word for name, value in settings.items() for word in ("--set", f"{name}={value}")]
        return ["--env", GAME, "--root", folder / root, "--set", f"steps={steps}", *assignments]

    (history,) = timed("`record`, one teacher", "record", "--teachers", 1, *learning("a"))
    (curriculum,) = timed("`score`", "score", *learning("a"))
    (run,) = timed("`train-student`", "train-student", *learning("a"))
    timed("`run`, one teacher", "run", "--teachers", 1, *learning("b"))
    timed("`compare`, two arms", "compare", "--seeds", 1, *learning("a"), "--set", f"eval_every={steps}")
    timed("`evaluate`, 1 and 10 games", "evaluate", run, "--games", steps // SIZES[0], "--epsilon", 0.05)
    timed("`evaluate --video`, one game", "evaluate", run, "--games", 1, "--epsilon", 0.05, "--video")
    for command in ("report", "inspect", "verify"):
        timed(f"`{command}`", command, folder / "a")
    timed("`pack`", "pack", curriculum, folder / "packed.zip")
    timed("`export`", "export", history, folder / "minari")
    timed("`import`, Minari", "import", folder / "minari", "--root", folder / "c")
    timed("`import`, a DQN", "import", cleanrl_file(folder / "dqn.pt"), *learning("d"))
    names = f"history, curriculum, folder, game, steps = {(history, curriculum, str(folder), GAME, steps)}"
    for name, code in FUNCTIONS.items():
        cells[name] = measured("-c", f"import tutelage\n{names}\n{code}")[0]
    return cells


if __name__ == "__main__":
    columns = []
    for steps in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            columns.append(column(Path(folder), steps))
    print(f"| {GAME} |", " | ".join(f"{steps:,} steps" for steps in SIZES), "|\n|---|---|---|")
    for name in columns[0]:
        print(f"| {name} |", " | ".join(cells[name] for cells in columns), "|")
