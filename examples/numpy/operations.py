"""Every operation of docs/operations.md in NumPy. It computes in f32, and rounds as the cases declare."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray
Outputs = dict[str, Array]


@dataclass
class Case:
    tensors: dict[str, Array]
    parameters: dict[str, Any]
    activations: type
    sums: type

    def stored(self, values: Array) -> Array:
        return values.astype(self.activations).astype(np.float32)

    def wide(self, values: Array) -> Array:
        return values.astype(np.float32) if self.activations is np.float16 else self.stored(values)

    def product(self, a: Array, b: Array) -> Array:
        """With fp16 sums, it rounds after every 16 terms, as a tensor core does."""
        if self.sums is np.float32:
            return a @ b
        total = np.zeros((len(a), b.shape[1]), np.float16)
        for first in range(0, len(b), 16):
            total = (total + a[:, first : first + 16] @ b[first : first + 16]).astype(np.float16)
        return total.astype(np.float32)


HADAMARD = np.array([[(-1) ** (i & j).bit_count() / 128**0.5 for j in range(128)] for i in range(128)], np.float32)


def hadamard(x: Array) -> Array:
    return (x.reshape(-1, 128) @ HADAMARD).reshape(x.shape)


@cache
def codebook(name: str) -> Array:
    """The value of each 16-bit window."""
    w = np.arange(1 << 16, dtype=np.uint32)
    if name == "mul1":
        byte_sum = (w * np.uint32(0x83DCD12D)).view(np.uint8).reshape(-1, 4).sum(1, dtype=np.int32)
        values = (887 * byte_sum - 452608) / 131072
    else:
        z = w * np.uint32(0xCBAC1FED) if name == "mcg" else w * np.uint32(89226354) + np.uint32(64248484)
        halves = (z & np.uint32(0x8FFF8FFF)) ^ np.uint32(0x3B603B60)
        values = halves.view(np.float16).reshape(-1, 2).sum(1, dtype=np.float32)
    return values.astype(np.float16).astype(np.float32)


def decode(trellis: Array, book: str) -> Array:
    """T, as (k, n)."""
    down, across, length = trellis.shape
    words, t = trellis.view(np.uint32).astype(np.uint64), np.arange(256)
    start = ((t + 1) * length // 16 - 16) % (16 * length)
    pairs = words[..., start // 32] << np.uint64(32) | words[..., (start // 32 + 1) % (length // 2)]
    windows = (pairs >> (48 - start % 32).astype(np.uint64)).astype(np.uint16)
    lane, j = t // 8, t % 8
    tiles = np.empty((down, across, 16, 16), np.float32)
    tiles[..., 2 * (lane % 4) + j % 2 + 8 * (j // 2 % 2), lane // 4 + 8 * (j // 4)] = codebook(book)[windows]
    return tiles.transpose(0, 2, 1, 3).reshape(16 * down, 16 * across)


def layer(case: Case, name: str, x: Array) -> Array:
    parts = ("trellis", "suh", "svh", "weight", "scale", "bias")
    trellis, suh, svh, weight, scale, bias = (case.tensors.get(f"{name}.{part}", np.zeros(0)) for part in parts)
    if trellis.size:
        book = next((marker for marker in ("mcg", "mul1") if f"{name}.{marker}" in case.tensors), "3inst")
        transformed = case.stored(hadamard(x * suh))
        y = hadamard(case.product(transformed, decode(trellis, book))) * svh
    else:
        if scale.size:
            weight = weight * scale.repeat(128, 0).repeat(128, 1)[: len(weight), : weight.shape[1]]
        y = case.product(x, weight.T)
    return case.stored(y + bias if bias.size else y)


def linear(case: Case) -> Outputs:
    return {"y": layer(case, "w", case.tensors["x"])}


def sigmoid(v: Array) -> Array:
    return 1 / (1 + np.exp(-v))


def silu(v: Array) -> Array:
    return v * sigmoid(v)


def expert(case: Case, name: str, x: Array) -> Array:
    limit = case.parameters["swiglu_limit"] or np.inf
    gate, up = layer(case, f"{name}.w1", x), layer(case, f"{name}.w3", x)
    intermediate = silu(np.minimum(gate, limit)) * np.clip(up, -limit, limit)
    return layer(case, f"{name}.w2", case.stored(intermediate))


def experts(case: Case) -> Outputs:
    x, ids, weights = (case.tensors[name] for name in ("x", "expert_ids", "expert_weights"))
    y = np.zeros_like(x)
    for e in np.unique(ids):
        rows, slots = np.nonzero(ids == e)
        # A row may name an expert twice, which `y[rows] +=` would count once.
        np.add.at(y, rows, weights[rows, slots, None] * expert(case, f"experts.{e}", x[rows]))
    if any(name.startswith("shared_experts.") for name in case.tensors):
        y += expert(case, "shared_experts", x)
    return {"y": case.stored(y)}


def router(case: Case) -> Outputs:
    tensors, routed_scale = case.tensors, case.parameters["routed_scale"]
    logits = (
        tensors["logits"] if "logits" in tensors else case.stored(case.product(tensors["x"], tensors["gate.weight"].T))
    )
    # In f32, the affinity of a logit of -400 would be zero.
    p = np.sqrt(np.logaddexp(0, logits.astype(np.float64)))
    if "gate.tid2eid" in tensors:
        ids, bias = tensors["gate.tid2eid"][tensors["token_ids"]], np.zeros(1)
    else:
        bias = tensors["gate.bias"]
        ids = np.argsort(-(p + bias).astype(np.float32))[:, : case.parameters["top_k"]]
    taken = np.take_along_axis(p, ids, 1)
    return {"expert_ids": ids, "expert_weights": case.wide(routed_scale * taken / taken.sum(1, keepdims=True))}


def normalise(v: Array, eps: float) -> Array:
    return v / np.sqrt((v * v).mean(-1, keepdims=True) + eps)


def softmax(v: Array, axis: int) -> Array:
    e = np.exp(v - v.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def hyper_connection(case: Case) -> Outputs:
    tensors, eps, norm_eps = case.tensors, case.parameters["hc_eps"], case.parameters["norm_eps"]
    rows, outputs = len(tensors["streams"]), {}
    streams, scale, base = tensors["streams"].reshape(rows, 4, -1), tensors["hc_scale"], tensors["hc_base"]
    if "y" in tensors:
        post, c = tensors["mixing"][:, :4], tensors["mixing"][:, 4:].reshape(rows, 4, 4)
        streams = case.wide(post[:, :, None] * tensors["y"][:, None] + np.einsum("tij,tid->tjd", c, streams))
        outputs["merged"] = streams.reshape(rows, -1)
    m = normalise(streams.reshape(rows, -1), norm_eps) @ tensors["hc_fn"].T
    pre = sigmoid(scale[0] * m[:, :4] + base[:4]) + eps
    outputs["x"] = case.stored(normalise(np.einsum("ti,tid->td", pre, streams), norm_eps) * tensors["norm.weight"])
    if len(base) > 4:
        post = 2 * sigmoid(scale[1] * m[:, 4:8] + base[4:8])
        c = softmax((scale[2] * m[:, 8:] + base[8:]).reshape(rows, 4, 4), 2) + eps
        c /= c.sum(1, keepdims=True) + eps
        for _ in range(case.parameters["hc_sinkhorn_iters"] - 1):
            c /= c.sum(2, keepdims=True) + eps
            c /= c.sum(1, keepdims=True) + eps
        outputs["next_mixing"] = case.wide(np.hstack([post, c.reshape(rows, 16)]))
    return outputs


def rotate(case: Case, heads: Array, positions: Array) -> Array:
    """`heads` is (rows, heads, width). The angles are f64."""
    given, turned = case.parameters, heads.copy()
    width, theta = given["rope_dim"], given["rope_theta"]
    if width == 0:
        return turned
    i = np.arange(width // 2)
    frequencies = theta ** (-2 * i / width)
    if given["yarn_factor"] is not None:
        turns = np.array([given["yarn_beta_fast"], given["yarn_beta_slow"]])
        low, high = width * np.log(given["yarn_original_positions"] / (2 * np.pi * turns)) / (2 * np.log(theta))
        ramp = np.clip((i - np.floor(low)) / (np.ceil(high) - np.floor(low)), 0, 1)
        frequencies *= 1 - ramp + ramp / given["yarn_factor"]
    angles = positions[:, None, None] * frequencies
    cos, sin = np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)
    first, second = np.s_[..., -width::2], np.s_[..., -width + 1 :: 2]
    turned[first] = heads[first] * cos - heads[second] * sin
    turned[second] = heads[first] * sin + heads[second] * cos
    return turned


def rope(case: Case) -> Outputs:
    x, eps = case.tensors["x"], case.parameters["norm_eps"]
    heads = x.reshape(len(x), -1, case.parameters["head_dim"])
    if eps is not None:
        heads = normalise(heads, eps) * case.tensors.get("norm.weight", 1)
    return {"y": case.stored(rotate(case, heads, case.tensors["positions"])).reshape(x.shape)}


def attention(case: Case) -> Outputs:
    q, window, sinks = (case.tensors[name] for name in ("q", "window", "attn_sink"))
    rows, width = len(q), window.shape[1]
    heads = q.reshape(rows, -1, width).copy()
    for t in range(rows):
        end = len(window) - rows + t + 1
        keys = window[max(0, end - case.parameters["sliding_window"]) : end]
        if "entries" in case.tensors:
            chosen = case.tensors["chosen"][t]
            keys = np.vstack([keys, case.tensors["entries"][chosen[chosen >= 0]]])
        scores = case.product(heads[t], keys.T) / width**0.5
        shares = softmax(np.hstack([scores, sinks[:, None]]), 1)[:, :-1]
        heads[t] = case.product(case.stored(shares), keys)
    positions = case.parameters["first_position"] + np.arange(rows)
    return {"y": case.stored(rotate(case, heads, -positions)).reshape(q.shape)}


def compressor(case: Case) -> Outputs:
    ratio, first_position = case.parameters["ratio"], case.parameters["first_position"]
    norm, blocks = case.tensors["norm.weight"], len(case.tensors["kv"]) // ratio
    kv, gate = (case.tensors[name][: blocks * ratio].reshape(blocks, ratio, -1) for name in ("kv", "gate"))
    gate, width = gate + case.tensors["ape"], len(norm)

    def slots(tokens: Array, absent: float) -> Array:
        if tokens.shape[2] == width:
            return tokens
        before, own = np.split(tokens, 2, axis=2)
        return np.hstack([np.vstack([np.full_like(before[:1], absent), before[:-1]]), own])

    pooled = (softmax(slots(gate, -np.inf), 1) * slots(kv, 0)).sum(1, keepdims=True)
    starts = first_position + ratio * np.arange(blocks)
    entries = rotate(case, normalise(pooled, case.parameters["norm_eps"]) * norm, starts)
    return {"entries": case.stored(entries[int(first_position > 0) :, 0])}


def indexer(case: Case) -> Outputs:
    q, head_weights, keys = (case.tensors[name] for name in ("q", "head_weights", "keys"))
    ratio, top_k = case.parameters["ratio"], case.parameters["top_k"]
    scores, chosen = np.zeros((len(q), len(keys)), np.float32), np.full((len(q), top_k), -1)
    for t, heads in enumerate(q):
        visible = (case.parameters["first_position"] + t + 1) // ratio
        products = case.wide(case.product(heads.reshape(-1, keys.shape[1]), keys[:visible].T))
        scores[t, :visible] = case.wide(head_weights[t] @ np.maximum(products, 0) / len(heads) ** 0.5)
        best = np.argsort(-scores[t, :visible])[:top_k]
        chosen[t, : len(best)] = best
    return {"scores": scores, "chosen": chosen}


OPERATIONS: dict[str, Callable[[Case], Outputs]] = {
    "exl3-linear": linear,
    "dense-linear": linear,
    "moe-fused": experts,
    "router": router,
    "hyper-connection": hyper_connection,
    "rope": rope,
    "attention": attention,
    "compressor": compressor,
    "indexer": indexer,
}
