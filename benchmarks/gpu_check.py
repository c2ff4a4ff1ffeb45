"""All that a first hour on a GPU should find out, in at most 8 minutes. On a CPU it runs shrunk, as a rehearsal.

python benchmarks/gpu_check.py [RESULTS.md]

Each part is a process of its own, with a time limit, and its result is written as it ends.
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import timing
import torch

HERE = Path(__file__).parent
ON_GPU = torch.cuda.is_available()
ROOT = os.environ.get("GPU_CHECK_ROOT")
SHRUNK = (
    {} if ON_GPU else {"steps": 1600, "warmup_steps": 1000, "final_games": 1, "eval_games": 1, "offline_updates": 20}
)
SHORT_GAMES = () if ON_GPU else ("--env-kwarg", "max_episode_steps=100")


def tests():
    chosen = "real_gpu" if ON_GPU else "planted"
    words = [
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        "-p",
        "no:cacheprovider",
        f"--basetemp={ROOT}/tests",
        HERE.parent / "tests/trainer/test_gpu.py",
        "-k",
        chosen,
    ]
    subprocess.run([sys.executable, *words, *(["-n", "3"] if ON_GPU and find_spec("xdist") else [])], check=True)


def teachers():
    import speed

    timing.heading("Pong, batch 128, an update every 4 steps")
    for count, steps in ((1, 40_000), (5, 30_000)) if ON_GPU else ((1, 320), (2, 160)):
        rate = timing.training_rate("record", "--teachers", count, steps=steps, **speed.EQUAL_WORK)
        timing.row(f"{count} teachers, total steps/s", rate)


def scoring():
    import speed

    timing.heading("Pong")
    speed.scoring(Path(ROOT, "scoring"), steps=200_000 if ON_GPU else 9600, with_peers=False)


def pong_teacher():
    made, seconds = timing.tutelage(
        "record", "--teachers", 1, "--root", ROOT, *SHORT_GAMES, **SHRUNK | {"final_games": 1}
    )
    print(f"{seconds:.0f} s with start-up:", made["rows"][0])


def pong_student():
    _, scoring_seconds = timing.tutelage("score", "--root", ROOT, "--labeller", "teacher")
    made, seconds = timing.tutelage("train-student", "--root", ROOT, **SHRUNK)
    print(f"{scoring_seconds:.0f} s to score, and {seconds:.0f} s with start-up:", made["rows"][0])


# With the seconds that each may take.
PARTS = {tests: 110, teachers: 80, scoring: 100, pong_teacher: 110, pong_student: 70}


def run_part(part, limit, root):
    started = time.monotonic()
    process = subprocess.Popen(
        [sys.executable, "-u", __file__, part.__name__],
        env=os.environ | {"GPU_CHECK_ROOT": root},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )
    try:
        said = process.communicate(timeout=limit)[0]
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        said = process.communicate()[0] + f"\nstopped at its limit of {limit} s"
    verdict = "failed" if process.returncode else "passed"
    return (
        not process.returncode,
        f"## {part.__name__}: {verdict} in {time.monotonic() - started:.0f} s\n\n{said[-6000:]}\n",
    )


if __name__ == "__main__":
    if ROOT:
        globals()[sys.argv[1]]()
        sys.exit()
    all_passed = True
    with tempfile.TemporaryDirectory() as root, open(sys.argv[1] if sys.argv[1:] else "gpu-check.md", "w") as results:
        for part, limit in PARTS.items():
            passed, text = run_part(part, limit, root)
            all_passed &= passed
            for stream in (sys.stdout, results):
                print(text, file=stream, flush=True)
    sys.exit(not all_passed)
