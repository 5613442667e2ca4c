"""The code under test: y = x @ w, for an x of at most BLOCK rows."""

import triton
import triton.language as tl


@triton.jit
def linear(x: tl.tensor, w: tl.tensor, y: tl.tensor, rows: int, BLOCK: tl.constexpr) -> None:
    row, column = tl.arange(0, BLOCK)[:, None], tl.arange(0, BLOCK)[None, :]
    tile = row * BLOCK + column
    inputs = tl.load(x + tile, mask=row < rows, other=0.0)
    product = tl.dot(inputs, tl.load(w + tile), input_precision="ieee")
    tl.store(y + tile, product, mask=row < rows)
