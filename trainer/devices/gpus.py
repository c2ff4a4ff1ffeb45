"""Which GPUs a choice of device stands for. Nothing here starts CUDA, and the CPU needs no torch at all."""

import re

from ...datasets.errors import TutelageError


def find_gpus(choice: str) -> list[int]:
    """The visible GPUs of `auto`, `cpu`, `cuda` or `cuda:N`."""
    found = re.fullmatch(r"auto|cpu|(cuda|gpu)(?::(\d+))?", str(choice).lower())
    if not found:
        raise TutelageError(f"unknown device {choice!r}; use auto, cpu, cuda or cuda:N")
    if found[0] == "cpu":
        return []
    import torch

    visible = list(range(torch.cuda.device_count()))
    chosen = visible if found[2] is None else [gpu for gpu in visible if gpu == int(found[2])]
    if found[1] and not chosen:
        raise TutelageError(f"no GPU for --device {choice}: torch {torch.__version__} sees {len(visible)} GPUs")
    return chosen
