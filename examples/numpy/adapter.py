"""Answer the cases that `lab cases` wrote: adapter.py CASES OUTPUTS."""

import json
import sys
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from safetensors import deserialize
from safetensors.numpy import save_file

from operations import GATES, Precision, Tensors

STORED: dict[str, Any] = {
    "F32": np.float32,
    "F16": np.float16,
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E8M0": ml_dtypes.float8_e8m0fnu,
    "I16": np.int16,
    "I32": np.int32,
    "I64": np.int64,
}
DECLARED: dict[str, Any] = {"fp16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32}


def load(path: Path) -> Tensors:
    """Floats come back as f32, which holds them all exactly. safetensors' own NumPy loader has no FP8."""
    tensors = {}
    for name, stored in deserialize(path.read_bytes()):
        values = np.frombuffer(stored["data"], STORED[stored["dtype"]]).reshape(stored["shape"])
        tensors[name] = values if values.dtype.kind == "i" else values.astype(np.float32)
    return tensors


def main(cases: Path, outputs: Path) -> None:
    index = json.loads((cases / "cases.json").read_text())
    precision = Precision(DECLARED[index["activations"]], DECLARED[index["sums"]])
    outputs.mkdir(parents=True, exist_ok=True)
    for case in index["cases"]:
        file = f"{case['name']}.safetensors"
        answer = GATES[index["gate"]](load(cases / file), case, precision)
        # save_file writes an array's memory as it lies, whatever its strides.
        save_file({name: np.ascontiguousarray(values) for name, values in answer.items()}, outputs / file)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit("usage: adapter.py CASES OUTPUTS")
    main(Path(sys.argv[1]), Path(sys.argv[2]))
