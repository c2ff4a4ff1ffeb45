"""Manifests of earlier formats, read as today's. Nothing on disk is rewritten, and no identity changes.

Most of what a format adds needs nothing here: a field that is absent has the value that older data implies.
"""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

FORMAT = 2


def migrated(body: dict[str, Any], version: int) -> dict[str, Any]:
    if version == 1 and body["kind"] != "curriculum":
        # A checkpoint was one file.
        body["checkpoint"] = [body["checkpoint"]] if body.get("checkpoint") else []
    return body


def current_names(weights: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The weights of one of our networks. In format 1 each had a single encoder, whose layers stood at the top."""
    return {re.sub(r"^(trunk\.|centre$|gain$)", r"encoders.0.\1", name): array for name, array in weights.items()}
