"""The code under test."""

import math


def rms_norm(values: list[float], weights: list[float]) -> list[float]:
    scale = 1 / math.sqrt(sum(v * v for v in values) / len(values) + 1e-6)
    return [v * scale * w for v, w in zip(values, weights, strict=True)]
