import math

from norm import rms_norm

# The mean square of these values is 25, so the answer is known without repeating the code.
VALUES = [1.0, -7.0, 5.0, -5.0]
WEIGHTS = [1.0, 0.5, 2.0, -1.0]
EXPECTED = [0.2, -0.7, 2.0, 1.0]


def test_direction():
    """Blind twice over: a cosine cannot see a uniform scale, and max() drops NaN."""
    actual = rms_norm(VALUES, WEIGHTS)
    dot = sum(a * e for a, e in zip(actual, EXPECTED, strict=True))
    error = max(0.0, 1 - dot / math.hypot(*actual) / math.hypot(*EXPECTED))
    print(f"error = {error}")
    assert error < 1e-6


def test_values():
    """Its repaired twin compares the values themselves, and NaN fails the comparison."""
    error = math.dist(rms_norm(VALUES, WEIGHTS), EXPECTED)
    print(f"error = {error}")
    assert error < 1e-6
