"""What the benchmarks share: running a command as a user does, and printing a table."""

import json
import subprocess
import sys
import tempfile
import time

import torch

from tutelage.pipeline.execution.machine import cores
from tutelage.trainer.devices.device import Device

# The steps before those that are timed, which hold the warm-up.
UNTIMED = 192


def tutelage(*words, **settings):
    """The command's result, and its seconds with start-up."""
    words += tuple(word for name, value in settings.items() for word in ("--set", f"{name}={json.dumps(value)}"))
    started = time.perf_counter()
    out = subprocess.check_output([sys.executable, "-m", "tutelage.cli", *map(str, words), "--json"])
    return json.loads(out), time.perf_counter() - started


def training_rate(*words, steps, **settings):
    """Total steps a second of a command's learners, by the wall clock, less that of the same command cut short."""
    seconds = []
    for budget in (UNTIMED, UNTIMED + steps):
        with tempfile.TemporaryDirectory() as root:
            made, taken = tutelage(*words, "--root", root, steps=budget, **settings)
        seconds.append(taken)
    return len(made["paths"]) * steps / (seconds[1] - seconds[0])


def calls_per_second(function, seconds=2.0):
    function()
    count = 0
    started = time.perf_counter()
    while time.perf_counter() - started < seconds:
        function()
        count += 1
    return count / (time.perf_counter() - started)


def heading(title):
    device = Device()
    place = torch.cuda.get_device_name() if device.is_gpu else f"a CPU with {torch.backends.cpu.get_cpu_capability()}"
    print(f"\n{title}, on {place}, {cores()} cores, {device.dtype}\n")
    print("| work | Tutelage | peer | ratio | of the hardware's limit |\n|---|---|---|---|---|")


def row(work, ours, peer=None, limit=None):
    beside = f"{peer[0]}: {peer[1]:,.0f} | {ours / peer[1]:.2f}×" if peer else " | "
    print(f"| {work} | {ours:,.0f} | {beside} | {f'{ours / limit:.0%}' if limit else ''} |", flush=True)
