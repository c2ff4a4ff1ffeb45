"""What the private calls of `trainer/devices/adam.py` buy over torch's public ones, on one core.

python benchmarks/private_calls.py
"""

import subprocess
import sys
import time

import torch
from timing import calls_per_second

from tutelage.trainer.devices.adam import Adam, move_all

SMALL_NETWORK = [(128, 4), (128,), (128, 128), (128,), (128,), (128,), (2, 128), (2,)]


def seconds_to(code):
    started = time.perf_counter()
    subprocess.run([sys.executable, "-c", f"import torch; {code}"], check=True)
    return time.perf_counter() - started


torch.set_num_threads(1)
weights = [torch.randn(shape) for shape in SMALL_NETWORK]
gradients = [torch.randn(shape) for shape in SMALL_NETWORK]
for weight, gradient in zip(weights, gradients, strict=True):
    weight.grad = gradient
ours = Adam(weights, 1e-4)
calls = {
    "our Adam": lambda: ours.step(gradients),
    "torch.optim.Adam(fused=True)": torch.optim.Adam(weights, fused=True).step,
    "averaging, one call": lambda: move_all(weights, gradients, 0.01),
    "averaging, one lerp_ a tensor": lambda: [a.lerp_(b, 0.01) for a, b in zip(weights, gradients, strict=True)],
}
for name, call in calls.items():
    print(f"{name}: {1e6 / calls_per_second(call, 0.5):.0f} µs")
extra = seconds_to("torch.optim.Adam([torch.zeros(1)])") - seconds_to("")
print(f"the imports that torch.optim's first optimiser makes: {extra:.1f} s")
