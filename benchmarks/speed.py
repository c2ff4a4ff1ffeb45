"""Time the real commands beside the peers, in one run on this machine.

python benchmarks/speed.py [GAME [teacher|teachers|scoring|students ...]]

To time a CPU with only AVX2 on a newer one, set ONEDNN_MAX_CPU_ISA=AVX2, MKL_ENABLE_INSTRUCTIONS=AVX2 and
ATEN_CPU_CAPABILITY=avx2. Both sides then compute in float32.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import peers
import timing
import torch
from timing import calls_per_second, row

from tutelage import open_curriculum, open_history
from tutelage.datasets.steps import ReturnRule
from tutelage.pipeline.execution.machine import cores
from tutelage.trainer.blueprint import Blueprint
from tutelage.trainer.devices.device import Device
from tutelage.trainer.progress import LoadedWindow

GAME = sys.argv[1] if __name__ == "__main__" and sys.argv[1:] else "pong"
DEVICE = Device()
# The steps that are timed for one learner.
STEPS, SB3_STEPS = (60_000, 8000) if DEVICE.is_gpu else (4800, 800)
EQUAL_WORK = {"batch_size": 128, "update_every": 4, "warmup_steps": 128, "final_games": 0, "epsilon": 0.01}
# Multiply-adds of the Nature network's layers for one observation.
LAYERS = np.array([20 * 20 * 32 * 256, 9 * 9 * 64 * 512, 7 * 7 * 64 * 576, 3136 * 512])
# 32 samples a step, each with two forward passes and a backward one that skips the input; and acting.
STEP_FLOPS = 2 * (32 * (4 * LAYERS.sum() - LAYERS[0]) + LAYERS.sum())
# A score is a value, and two products for its derivative; one in the first layer, whose input has none.
VALUE_FLOPS = 2 * LAYERS.sum()
SLOPE_FLOPS = 2 * (2 * LAYERS.sum() - LAYERS[0])


def tutelage(*words, **settings):
    return timing.tutelage(*words, "--env", GAME, **settings)


def training_rate(*words, steps=STEPS, **settings):
    return timing.training_rate(*words, "--env", GAME, steps=steps, **EQUAL_WORK | settings)


def sb3_rate(lanes, processes=1):
    threads = max(1, cores() // processes)
    command = [sys.executable, peers.__file__, GAME, str(lanes), str(SB3_STEPS), str(threads)]
    running = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(processes)]
    return sum(SB3_STEPS / float(process.communicate()[0].split()[-1]) for process in running)


def peak_flops(dtype):
    """A large convolution, which is as fast as torch gets on this device."""
    x, weight = (
        torch.randn(shape, device=DEVICE.torch).to(dtype, memory_format=torch.channels_last)
        for shape in ((512 if DEVICE.is_gpu else 16, 256, 18, 18), (256, 256, 3, 3))
    )
    return 2 * len(x) * 256 * weight.numel() * calls_per_second(lambda: torch.conv2d(x, weight)[0, 0, 0, 0].item())


def teacher(limit):
    by_lanes = {lanes: sb3_rate(lanes) for lanes in (4, 16)}
    best = max(by_lanes, key=by_lanes.get)
    row("one teacher, steps/s", training_rate("record", "--teachers", 1), (f"SB3, {best} lanes", by_lanes[best]), limit)


def teachers(limit):
    five = training_rate("record", "--teachers", 5, steps=STEPS // 2)
    row("five teachers, total steps/s", five, ("5 SB3 processes", sb3_rate(16, 5)), limit)


def scoring(root, steps=1_000_000 if DEVICE.is_gpu else 100_000, with_peers=True):
    """On two teachers that mostly play at random: scoring costs the same whatever they know. Returns the curriculum."""
    cheap = {"steps": steps, "update_every": 1000, "final_games": 0, "lanes": 8, "warmup_steps": 1000}
    cheap["snapshot_every"] = min(20_000, steps // 2)
    recorded, _ = tutelage("record", "--teachers", 2, "--root", root, **cheap)
    made, with_labels = tutelage("score", "--root", root, "--labeller", "teacher")
    curriculum = open_curriculum(made["paths"][0])
    # Labels are timed apart: the cache keeps them, and loses the scores.
    labels = {curriculum.read(window.labels) for window in curriculum.manifest.windows}
    for entry in root.glob("*/cache/*"):
        if entry.read_bytes()[64:] not in labels:
            entry.unlink()
    shutil.rmtree(made["paths"][0])
    made, seconds = tutelage("score", "--root", root, "--labeller", "teacher")

    count = made["scores_computed"]
    if not with_peers:
        row(f"`score`, disk to shards with start-up, {count:,} scores, scores/s", count / seconds)
        row("the same with its labels, scores/s", count / with_labels)
        return curriculum.name

    history = open_history(recorded["paths"][0])
    blueprint = Blueprint(history.task, history.manifest.architecture)
    networks = [blueprint.load(history.snapshot(i)).to(DEVICE.torch) for i in (0, -1)]
    strip = history.strip(0, 4096)
    limit = 1 / (VALUE_FLOPS / peak_flops(torch.float32) + SLOPE_FLOPS / peak_flops(DEVICE.dtype))
    fastest = {}
    for name, scorer in peers.SCORERS.items():
        for size in (256, 2048) if DEVICE.is_gpu else (32, 128):
            batch = peers.oracles.window_batch(strip, np.arange(size), 6, 0.99)
            batch = {k: v.to(DEVICE.torch, torch.float32 if v.is_floating_point() else None) for k, v in batch.items()}
            rate = size * calls_per_second(lambda: scorer(*networks, batch).cpu(), 1.5)  # noqa: B023
            fastest[name] = max(rate, fastest.get(name, 0))
    for peer in fastest.items():
        row(f"`score`, disk to shards with start-up, {count:,} scores, scores/s", count / seconds, peer, limit)
    row("the same with its labels, scores/s", count / with_labels)
    with DEVICE:
        window = LoadedWindow(strip, 4000, ReturnRule(n_step=6), DEVICE)
        placed = [DEVICE.place(network) for network in networks]
        in_memory = 4000 * calls_per_second(lambda: window.scores(*placed))
        row("scoring in memory, scores/s", in_memory, ("plain jvp", fastest["plain jvp"]), limit)
        labeller = DEVICE.working_copy(placed[1])
        row("labels in memory, steps/s", 4000 * calls_per_second(lambda: window.outputs(labeller)))
    sampler = curriculum.sampler()
    row("`sampler.sample(128)`, transitions/s", 128 * calls_per_second(lambda: sampler.sample(128)))
    return curriculum.name


def students(curriculum, limit):
    taught = ("train-student", "--curriculum", curriculum, "--method", "progress")
    # A random stage six times a run changes windows far more often than a real student does.
    streaming = training_rate(*taught, stage="random", match_every=STEPS // 6)
    alone = training_rate("train-student", "--method", "none")
    row("a streaming student, steps/s", streaming, ("no teacher", alone), limit)
    one = training_rate(*taught)
    twelve = training_rate(*taught, "--seeds", 12, steps=STEPS // 4)
    row("twelve students, total steps/s", twelve, ("one alone", one), limit)


if __name__ == "__main__":
    parts = sys.argv[2:] or ["teacher", "teachers", "scoring", "students"]
    timing.heading(GAME)
    torch.set_num_threads(cores())
    step_limit = peak_flops(DEVICE.dtype) / STEP_FLOPS
    for part in (teacher, teachers):
        if part.__name__ in parts:
            part(step_limit)
    with tempfile.TemporaryDirectory() as folder:
        scored = scoring(Path(folder)) if {"scoring", "students"} & set(parts) else None
        if "students" in parts:
            students(scored, step_limit)
