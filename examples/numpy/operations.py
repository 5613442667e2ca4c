"""The formulas of docs/operations.md in f32, rounded where a kernel would round."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Tensors = dict[str, Array]
Case = dict[str, Any]

HADAMARD = np.array([[(-1) ** (i & j).bit_count() / math.sqrt(128) for j in range(128)] for i in range(128)], "f4")


def rounded(v: Array, dtype: Any) -> Array:
    return v.astype(dtype).astype(np.float32)


@dataclass(frozen=True)
class Precision:
    """The types that cases.json declares."""

    activations: Any
    sums: Any

    def act(self, v: Array) -> Array:
        return rounded(v, self.activations)

    def wide(self, v: Array) -> Array:
        return rounded(v, ml_dtypes.bfloat16 if self.activations is ml_dtypes.bfloat16 else np.float32)

    def matmul(self, a: Array, b: Array) -> Array:
        if self.sums is np.float32:
            return a @ b
        # A tensor core rounds its running sum once for each 16 terms.
        total = np.zeros((len(a), b.shape[1]), np.float32)
        for k in range(0, len(b), 16):
            total = rounded(total + a[:, k : k + 16] @ b[k : k + 16], self.sums)
        return total


def norm(v: Array, eps: float) -> Array:
    return v / np.sqrt(np.mean(v * v, axis=-1, keepdims=True) + eps)


def sigmoid(v: Array) -> Array:
    return np.exp(-np.logaddexp(0, -v))


def softmax(v: Array, axis: int) -> Array:
    e = np.exp(v - v.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def hadamard(v: Array) -> Array:
    return (v.reshape(-1, 128) @ HADAMARD).reshape(v.shape)


@cache
def codebook(name: str) -> Array:
    """The value of each 16-bit window."""
    w = np.arange(1 << 16, dtype=np.uint32)
    if name == "mul1":
        byte_sum = (w * 0x83DCD12D).view(np.uint8).reshape(-1, 4).sum(1, dtype=np.int32)
        return rounded((887 * byte_sum - 452608) / 131072, np.float16)
    z = w * 0xCBAC1FED if name == "mcg" else w * 89226354 + 64248484
    halves = ((z & 0x8FFF8FFF) ^ 0x3B603B60).view(np.float16)
    return rounded(halves[0::2] + halves[1::2], np.float16)


def decode(trellis: Array, values: Array) -> Array:
    """The matrix T, (k, n)."""
    down, across, length = trellis.shape
    bits = length / 16
    words = trellis.view("<u4").astype(np.uint64)
    t = np.arange(256)
    last = np.floor((t + 1) * bits).astype(int) - 1
    # A window may start in the word before its last bit's. Index -1 closes the ring.
    pairs = words[..., last // 32 - 1] << 32 | words[..., last // 32]
    windows = (pairs >> (31 - last % 32).astype(np.uint64)).astype(np.uint16)
    lane, j = divmod(t, 8)
    row = 2 * (lane % 4) + j % 2 + 8 * (j // 2 % 2)
    column = lane // 4 + 8 * (j // 4)
    tiles = np.empty((down, across, 16, 16), np.float32)
    tiles[..., row, column] = values[windows]
    return tiles.transpose(0, 2, 1, 3).reshape(16 * down, 16 * across)


def layer(t: Tensors, name: str, x: Array, p: Precision) -> Array:
    if f"{name}.trellis" in t:
        marker = next((m for m in ("mcg", "mul1") if f"{name}.{m}" in t), "3inst")
        transformed = p.act(hadamard(x * t[f"{name}.suh"]))
        # The product may pass 65504, so it is not rounded until it has been scaled.
        product = p.matmul(transformed, decode(t[f"{name}.trellis"], codebook(marker)))
        y = hadamard(product) * t[f"{name}.svh"]
    else:
        weight = t[f"{name}.weight"]
        if f"{name}.scale" in t:
            n, k = weight.shape
            weight = weight * t[f"{name}.scale"].repeat(128, 0).repeat(128, 1)[:n, :k]
        y = p.matmul(x, weight.T)
    return p.act(y + t.get(f"{name}.bias", 0))


def linear(t: Tensors, case: Case, p: Precision) -> Tensors:
    return {"y": layer(t, "w", t["x"], p)}


def moe_fused(t: Tensors, case: Case, p: Precision) -> Tensors:
    limit = math.inf if case["swiglu_limit"] is None else case["swiglu_limit"]

    def ffn(name: str, x: Array) -> Array:
        gate = np.minimum(layer(t, f"{name}.w1", x, p), limit)
        up = np.clip(layer(t, f"{name}.w3", x, p), -limit, limit)
        return layer(t, f"{name}.w2", p.act(gate * sigmoid(gate) * up), p)

    x, ids = t["x"], t["expert_ids"]
    y = np.zeros_like(x)
    if any(name.startswith("shared_experts.") for name in t):
        y += ffn("shared_experts", x)
    for expert in np.unique(ids):
        rows, slots = np.nonzero(ids == expert)
        # `y[rows] +=` would count an expert once where a row names it twice.
        np.add.at(y, rows, t["expert_weights"][rows, slots, None] * ffn(f"experts.{expert}", x[rows]))
    return {"y": p.act(y)}


def router(t: Tensors, case: Case, p: Precision) -> Tensors:
    logits = t["logits"] if "logits" in t else t["x"] @ t["gate.weight"].T
    # In f64, because the scores of very low logits underflow in f32.
    scores = np.sqrt(np.logaddexp(0, logits.astype(np.float64)))
    if "gate.tid2eid" in t:
        ids = t["gate.tid2eid"][t["token_ids"]]
    else:
        ids = np.argsort(-(scores + t["gate.bias"]))[:, : case["top_k"]]
    picked = np.take_along_axis(scores, ids, 1)
    weights = case["routed_scale"] * picked / picked.sum(1, keepdims=True)
    return {"expert_ids": ids, "expert_weights": p.wide(weights)}


def hyper_connection(t: Tensors, case: Case, p: Precision) -> Tensors:
    rows, eps, scale, base = len(t["streams"]), case["hc_eps"], t["hc_scale"], t["hc_base"]
    streams = t["streams"].reshape(rows, 4, -1)
    out = {}
    if "y" in t:
        post, c = t["mixing"][:, :4], t["mixing"][:, 4:].reshape(rows, 4, 4)
        streams = p.wide(post[:, :, None] * t["y"][:, None] + np.einsum("rij,rih->rjh", c, streams))
        out["merged"] = streams.reshape(rows, -1)
    m = norm(streams.reshape(rows, -1), case["norm_eps"]) @ t["hc_fn"].T
    pre = sigmoid(scale[0] * m[:, :4] + base[:4]) + eps
    out["x"] = p.act(t["norm.weight"] * norm(np.einsum("ri,rih->rh", pre, streams), case["norm_eps"]))
    if len(scale) > 1:
        post = 2 * sigmoid(scale[1] * m[:, 4:8] + base[4:8])
        c = softmax((scale[2] * m[:, 8:] + base[8:]).reshape(rows, 4, 4), 2) + eps
        c /= c.sum(1, keepdims=True) + eps
        for _ in range(case["hc_sinkhorn_iters"] - 1):
            c /= c.sum(2, keepdims=True) + eps
            c /= c.sum(1, keepdims=True) + eps
        out["next_mixing"] = p.wide(np.hstack([post, c.reshape(rows, 16)]))
    return out


def frequencies(case: Case) -> Array:
    d, theta, factor = case["rope_dim"], case["rope_theta"], case["yarn_factor"]
    i = np.arange(d // 2)
    plain = theta ** (-2 * i / d)
    if factor is None:
        return plain

    def pair(beta: float) -> float:
        return d * math.log(case["yarn_original_positions"] / (2 * math.pi * beta)) / (2 * math.log(theta))

    low, high = math.floor(pair(case["yarn_beta_fast"])), math.ceil(pair(case["yarn_beta_slow"]))
    ramp = np.clip((i - low) / (high - low), 0, 1)
    return plain * (1 - ramp + ramp / factor)


def rotate(v: Array, positions: Array, case: Case) -> Array:
    """R_t of (rows, heads, width), with one position for each row."""
    if case["rope_dim"] == 0:
        return v
    # In f64, because f32 angles are too coarse at far positions.
    angles = positions[:, None, None] * frequencies(case)
    cos, sin = np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)
    start = v.shape[-1] - case["rope_dim"]
    first, second = np.s_[..., start::2], np.s_[..., start + 1 :: 2]
    turned = v.copy()
    turned[first] = v[first] * cos - v[second] * sin
    turned[second] = v[first] * sin + v[second] * cos
    return turned


def rope(t: Tensors, case: Case, p: Precision) -> Tensors:
    heads = t["x"].reshape(len(t["x"]), -1, case["head_dim"])
    if case["norm_eps"] is not None:
        heads = norm(heads, case["norm_eps"])
    y = rotate(heads * t.get("norm.weight", 1), t["positions"], case)
    return {"y": p.act(y).reshape(t["x"].shape)}


def attention(t: Tensors, case: Case, p: Precision) -> Tensors:
    rows = len(t["q"])
    q = t["q"].reshape(rows, -1, 512)
    y = np.empty_like(q)
    for r in range(rows):
        end = len(t["window"]) - rows + r + 1
        keys = t["window"][max(0, end - case["sliding_window"]) : end]
        if "chosen" in t:
            chosen = t["chosen"][r]
            keys = np.vstack([keys, t["entries"][chosen[chosen >= 0]]])
        scores = q[r] @ keys.T / math.sqrt(512)
        shares = softmax(np.column_stack([scores, t["attn_sink"]]), 1)[:, :-1]
        y[r] = p.matmul(p.act(shares), keys)
    positions = case["first_position"] + np.arange(rows)
    return {"y": p.act(rotate(y, -positions, case)).reshape(rows, -1)}


def compressor(t: Tensors, case: Case, p: Precision) -> Tensors:
    ratio, width, channels = case["ratio"], len(t["norm.weight"]), t["kv"].shape[1]
    blocks = len(t["kv"]) // ratio
    kv = t["kv"][: blocks * ratio].reshape(blocks, ratio, channels)
    g = t["gate"][: blocks * ratio].reshape(blocks, ratio, channels) + t["ape"]

    def overlapped(v: Array, absent: float) -> Array:
        before = np.full_like(v[..., :width], absent)
        before[1:] = v[:-1, :, :width]
        return np.concatenate([before, v[..., width:]], 1)

    if channels == 2 * width:
        kv, g = overlapped(kv, 0), overlapped(g, -math.inf)
    pooled = (softmax(g, 1) * kv).sum(1, keepdims=True)
    positions = case["first_position"] + ratio * np.arange(blocks)
    entries = rotate(t["norm.weight"] * norm(pooled, case["norm_eps"]), positions, case)[:, 0]
    return {"entries": p.act(entries[1:] if case["first_position"] else entries)}


def indexer(t: Tensors, case: Case, p: Precision) -> Tensors:
    rows, heads = t["head_weights"].shape
    scores = np.zeros((rows, len(t["keys"])), np.float32)
    chosen = np.full((rows, case["top_k"]), -1, np.int32)
    for r in range(rows):
        seen = (case["first_position"] + r + 1) // case["ratio"]
        dots = t["q"][r].reshape(heads, 128) @ t["keys"][:seen].T
        scores[r, :seen] = p.wide(t["head_weights"][r] @ np.maximum(dots, 0) / math.sqrt(128 * heads))
        best = np.argsort(-scores[r, :seen])[: case["top_k"]]
        chosen[r, : len(best)] = best
    return {"scores": scores, "chosen": chosen}


GATES: dict[str, Callable[[Tensors, Case, Precision], Tensors]] = {
    "exl3-linear": linear,
    "dense-linear": linear,
    "moe-fused": moe_fused,
    "router": router,
    "hyper-connection": hyper_connection,
    "rope": rope,
    "attention": attention,
    "compressor": compressor,
    "indexer": indexer,
}
