"""Runs exllamav3's kernels on the cases of exl3-linear or moe-fused: python3 adapter.py CASES OUTPUTS"""

import json
import os
import sys
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

Tensors = dict[str, torch.Tensor]
BITS = 3
# Past this many rows, exllamav3 expands a layer's weights and runs another kernel.
MOST_LINEAR_ROWS = 144

torch.ops.load_library(str(Path(__file__).resolve().parent / "build" / "kernels.so"))
kernels = torch.ops.lab_exllamav3


class Declined(Exception):
    pass


def is_mul1(tensors: Tensors) -> bool:
    layers = {name.rpartition(".")[0] for name in tensors if "." in name}
    for marker in ("mcg", "mul1"):
        if all(f"{it}.{marker}" in tensors and tensors[f"{it}.trellis"].shape[2] == 16 * BITS for it in layers):
            return marker == "mul1"
    raise Declined(f"every layer must have {BITS} bits, and one codebook of mcg and mul1")


def linear(tensors: Tensors, _: dict[str, Any]) -> torch.Tensor:
    x, trellis, suh, svh = (tensors[name] for name in ("x", "w.trellis", "w.suh", "w.svh"))
    if len(x) > MOST_LINEAR_ROWS:
        raise Declined(f"the kernel takes at most {MOST_LINEAR_ROWS} rows")
    y = x.new_full((len(x), len(svh)), torch.nan)
    kernels.linear(x, trellis, suh, svh, is_mul1(tensors), torch.empty_like(x), y)
    return y + tensors["w.bias"] if "w.bias" in tensors else y


def experts(tensors: Tensors, case: dict[str, Any]) -> torch.Tensor:
    if any(name.endswith(".bias") for name in tensors):
        raise Declined("the kernel takes no bias")
    if case["swiglu_limit"] and "DECLINE_CLAMPS" in os.environ:
        raise Declined("the kernel clamps after SiLU, and the oracle before it")
    x, uses_mul1, limit = tensors["x"], is_mul1(tensors), case["swiglu_limit"] or 0.0
    y = torch.zeros_like(x, dtype=torch.float32)

    def add(names: list[str], ids: torch.Tensor, weights: torch.Tensor) -> None:
        order, counts = ids.flatten().argsort(stable=True), ids.flatten().bincount(minlength=len(names) + 1)
        routing = [counts, order // ids.shape[1], weights.flatten()[order].half()]
        room, inner = (kernels.expert_groups(), max(128, int(counts.max()))), len(tensors[f"{names[0]}.w1.svh"])
        scratch = [x.new_empty((*room, width)) for width in (x.shape[1], x.shape[1], inner, inner)]
        parts = [f"{layer}.{part}" for layer in ("w1", "w3", "w2") for part in ("trellis", "suh", "svh")]
        pointers = [torch.tensor([tensors[f"{name}.{part}"].data_ptr() for name in names]).cuda() for part in parts]
        kernels.experts(x, routing, scratch, pointers, float(BITS), uses_mul1, float(limit), y)

    add([f"experts.{e}" for e in range(case["experts"])], tensors["expert_ids"].long(), tensors["expert_weights"])
    if "shared_experts.w1.trellis" in tensors:
        add(["shared_experts"], x.new_zeros((len(x), 1), dtype=torch.long), x.new_ones((len(x), 1)))
    return y


def main(cases: Path, outputs: Path) -> None:
    listing = json.loads((cases / "cases.json").read_text())
    run = {"exl3-linear": linear, "moe-fused": experts}[listing["gate"]]
    outputs.mkdir(parents=True, exist_ok=True)
    for case in listing["cases"]:
        file = f"{case['name']}.safetensors"
        try:
            save_file({"y": run(load_file(cases / file, "cuda"), case).cpu()}, outputs / file)
        except Declined as reason:
            (outputs / f"{case['name']}.skip").write_text(str(reason))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
