import numpy as np
from linear import linear

BLOCK, ROWS = 16, 5


def computed(launch):
    """The arrays have room to spare, so that a wrong index gives a wrong number and no crash."""
    x, w, y = np.random.default_rng(0).standard_normal((3, 3 * BLOCK, BLOCK), dtype=np.float32)
    before = y.copy()
    launch(linear, [x, w, y], ROWS, BLOCK)
    return x[:ROWS] @ w[:BLOCK], y, before


def test_values(launch):
    expected, y, _ = computed(launch)
    np.testing.assert_allclose(y[:ROWS], expected, atol=1e-5)


def test_later_rows_are_left_alone(launch):
    _, y, before = computed(launch)
    np.testing.assert_array_equal(y[ROWS:], before[ROWS:])
