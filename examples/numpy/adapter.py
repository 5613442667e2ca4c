"""Answers the cases that `lab cases` wrote: python3 adapter.py CASES OUTPUTS"""

import json
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import safetensors
from operations import OPERATIONS, Case
from safetensors.numpy import save_file

TYPES: dict[str, type] = {
    "F16": np.float16,
    "BF16": ml_dtypes.bfloat16,
    "F32": np.float32,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E8M0": ml_dtypes.float8_e8m0fnu,
    "I16": np.int16,
    "I32": np.int32,
    "I64": np.int64,
}
DECLARED = {"fp16": TYPES["F16"], "bf16": TYPES["BF16"], "f32": TYPES["F32"]}


def load(path: Path) -> dict[str, np.ndarray]:
    """Every float comes as f32."""
    tensors = {}
    for name, stored in safetensors.deserialize(path.read_bytes()):
        values: np.ndarray = np.frombuffer(stored["data"], TYPES[stored["dtype"]]).reshape(stored["shape"])
        tensors[name] = values if stored["dtype"].startswith("I") else values.astype(np.float32)
    return tensors


def main(cases: Path, outputs: Path) -> None:
    listing = json.loads((cases / "cases.json").read_text())
    outputs.mkdir(parents=True, exist_ok=True)
    for entry in listing["cases"]:
        file = f"{entry['name']}.safetensors"
        case = Case(load(cases / file), entry, DECLARED[listing["activations"]], DECLARED[listing["sums"]])
        with np.errstate(all="ignore"):
            results = OPERATIONS[listing["gate"]](case)
        save_file({name: np.ascontiguousarray(values) for name, values in results.items()}, outputs / file)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
