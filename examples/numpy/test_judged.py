"""The NumPy subject is green, and with each known fault put into it the lab names that fault.

LAB=path/to/lab python3 -m pytest examples/numpy
"""

import functools
import json
import os
import re
import subprocess
import types
from pathlib import Path

import adapter
import pytest

LAB = os.environ.get("LAB", "lab")
SOURCE = (Path(__file__).parent / "operations.py").read_text()

CLAMPS = "silu(np.minimum(gate, limit)) * np.clip(up, -limit, limit)"
LIMIT = 'case.parameters["swiglu_limit"] or np.inf'
SHARED = 'y += expert(case, "shared_experts", x)'
WEIGHTS = "weights[rows, slots, None] *"
INPUT, OUTPUT = "hadamard(x * suh)", "hadamard(case.product(transformed, decode(trellis, book))) * svh"
INT8 = "(lambda v: (v / (s := abs(v).max(1, keepdims=True) / 127)).round() * s)"
PAIRS = "np.s_[..., -width::2], np.s_[..., -width + 1 :: 2]"
VISIBLE = '(case.parameters["first_position"] + t + 1) // ratio'
WINDOW = 'end - case.parameters["sliding_window"]'

# What the diagnosis must say, and the text to replace with the fault.
OF_LAYERS = [
    ("another codebook, mul1", "decode(trellis, book)", 'decode(trellis, "mul1")'),
    ("another codebook, 3inst", "decode(trellis, book)", 'decode(trellis, "3inst")'),
    ("suh is missing", INPUT, "hadamard(x)"),
    ("suh is applied twice", INPUT, "hadamard(x * suh * suh)"),
    ("svh is missing", " * svh", ""),
    ("svh is applied twice", " * svh", " * svh * svh"),
    ("input's Hadamard transform is missing", INPUT, "x * suh"),
    ("output's Hadamard transform is missing", OUTPUT, OUTPUT.removeprefix("hadamard")),
    ("both Hadamard", "(x.reshape(-1, 128) @ HADAMARD).reshape(x.shape)", "x"),
    ("int8", "case.product(transformed,", f"case.product({INT8}(transformed),"),
    ("bias is missing", "y + bias if", "y if"),
    ("bias is added twice", "y + bias if", "y + 2 * bias if"),
]
OF_TABLES = [
    ("YaRN is missing", 'if given["yarn_factor"] is not None', "if False"),
    ("rotation is missing", "if width == 0", "if True"),
    (
        "other kind of layer",
        "given, turned = case.parameters,",
        'given, turned = case.parameters | {"rope_theta": 1e4, "yarn_factor": None},',
    ),
]
FAULTS = {
    "exl3-linear": [*OF_LAYERS, ("whole output", '"w", case.tensors["x"])', '"w", case.tensors["x"]) * 2')],
    "dense-linear": OF_LAYERS[-2:],
    "moe-fused": [
        ("clamp comes after SiLU", CLAMPS, "np.minimum(silu(gate), limit) * np.clip(up, -limit, limit)"),
        ("clamp comes after the product", CLAMPS, "np.clip(silu(gate) * up, -limit, limit)"),
        ("clamp is missing$", CLAMPS, "silu(gate) * up"),
        ("clamp is missing on the gate", "np.minimum(gate, limit)", "gate"),
        ("clamp is missing on up", "np.clip(up, -limit, limit)", "up"),
        ("no lower bound", "np.clip(up, -limit, limit)", "np.minimum(up, limit)"),
        ("gate from below", "np.minimum(gate, limit)", "np.clip(gate, -limit, limit)"),
        ("clamp is missing in the shared", LIMIT, f'np.inf if "shared" in name else {LIMIT}'),
        ("clamp is missing in the routed", LIMIT, f'np.inf if "shared" not in name else {LIMIT}'),
        ("gate and up are swapped", "gate, up = ", "up, gate = "),
        ("weights.* not applied", WEIGHTS, ""),
        ("weights.* applied twice", WEIGHTS, f"{WEIGHTS} {WEIGHTS}"),
        ("scale is applied twice or not at all", WEIGHTS, f"1.5 * {WEIGHTS}"),
        ("scale is wrongly applied to the shared", SHARED, f"{SHARED} * 1.5"),
        ("shared expert is missing", SHARED, "pass"),
        ("shared expert is added twice", SHARED, f"{SHARED} * 2"),
        ("whole output", "case.stored(intermediate)", "case.stored(2 * intermediate)"),
        OF_LAYERS[0],
        OF_LAYERS[7],
    ],
    "router": [
        ("routed scale is missing", "routed_scale * taken", "taken"),
        ("routed scale is applied twice", "routed_scale * taken", "routed_scale**2 * taken"),
        ("not normalised", " / taken.sum(1, keepdims=True)", ""),
        ("bias is missing from the choice", "-(p + bias)", "-p"),
        ("bias goes into the weights", "take_along_axis(p,", "take_along_axis(p + bias,"),
        ("sigmoid", "np.sqrt(np.logaddexp(0, logits.astype(np.float64)))", "sigmoid(logits.astype(np.float64))"),
        ("square root", "np.sqrt(np.logaddexp(", "(np.logaddexp("),
    ],
    "hyper-connection": [
        ("transposed", "tij,tid->tjd", "tji,tid->tjd"),
        ("transposed", "c.reshape(rows, 16)", "c.transpose(0, 2, 1).reshape(rows, 16)"),
        ("factor of 2", "post = 2 * ", "post = "),
        ("first round", 'range(case.parameters["hc_sinkhorn_iters"] - 1)', "[]"),
        ("norm's weight", ' * tensors["norm.weight"]', ""),
    ],
    "rope": [
        *OF_TABLES,
        ("half the rotated width", PAIRS, "np.s_[..., -width : -width // 2], np.s_[..., -width // 2 :]"),
        ("first channels", PAIRS, "np.s_[..., :width:2], np.s_[..., 1:width:2]"),
        ("wrong way", "angles = positions", "angles = -positions"),
        ("off by one", "angles = positions", "angles = (positions + 1)"),
        ("in f32", "None] * frequencies", "None].astype(np.float32) * frequencies.astype(np.float32)"),
        ("norm is missing", "if eps is not None", "if False"),
        ("norm's weight", 'case.tensors.get("norm.weight", 1)', "1"),
        ("epsilon", "normalise(heads, eps)", "normalise(heads, 0)"),
    ],
    "attention": [
        *OF_TABLES,
        ("off by one: it is too long", WINDOW, f"{WINDOW} - 1"),
        ("off by one: it is too short", WINDOW, f"{WINDOW} + 1"),
        ("sink is missing", "sinks[:, None]", "sinks[:, None] - np.inf"),
        ("entries are left out", 'if "entries" in case.tensors', "if False"),
        ("lack their scale", " / width**0.5", ""),
        ("forwards", "heads, -positions", "heads, positions"),
    ],
    "compressor": [
        *OF_TABLES,
        ("ape is missing", 'gate + case.tensors["ape"]', "gate"),
        ("norm's weight", ") * norm, starts", "), starts"),
        (
            "overlap",
            "if tokens.shape[2] == width:\n            return tokens",
            "if True:\n            return tokens[..., -width:]",
        ),
        ("halves", "before, own = ", "own, before = "),
        ("by its number", "norm, starts)", "norm, starts // ratio)"),
        ("last position", "norm, starts)", "norm, starts + ratio - 1)"),
    ],
    "indexer": [
        ("one position too early", VISIBLE, VISIBLE.replace("+ 1", "+ 2")),
        ("one position too late", VISIBLE, VISIBLE.replace("+ 1", "")),
        ("whole block too early", VISIBLE, f"{VISIBLE} + 1"),
        ("ReLU", "np.maximum(products, 0)", "products"),
        ("head weights", "head_weights[t] @", "np.ones_like(head_weights[t]) @"),
    ],
}
# A diagnosis runs the oracle for each known fault, so the faults are tried on the cases whose names start so.
DIAGNOSED = {
    "exl3-linear": ["resident-part", "resident-bias", "every-rate-mul1-part-2"],
    "dense-linear": ["resident-bias"],
    "moe-fused": ["past-the-clamp", "limit-of-one", "no-limit"],
    "router": ["8-experts", "negative-scores", "hash-table", "from-the-input"],
    "hyper-connection": ["one-row-a-block", "first-sub-layer", "head"],
    "rope": ["keys-", "queries-yarn"],
    "attention": ["window-edge", "every-place-in-a-block"],
    "compressor": ["token-by-token", "far-pages"],
    "indexer": ["around-top-k", "negative-scores"],
}


def write_cases(gate, folder, *options):
    subprocess.run([LAB, "cases", gate, "-o", folder, *options], check=True)
    return folder


def judged(cases, folder):
    """The exit code, and the cases that are not green."""
    adapter.main(cases, folder / "outputs")
    command = [LAB, "judge", cases, folder / "outputs", "-o", folder / "run", "--json"]
    run = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    found = json.loads(run.stdout)["gates"][0]["baseline"]["cases"]
    return run.returncode, [case for case in found if case["status"] != "green"]


@pytest.fixture(scope="session")
def few_cases(tmp_path_factory):
    @functools.cache
    def of_gate(gate):
        folder = write_cases(gate, tmp_path_factory.mktemp(gate), "--max-rows", "16")
        listing = json.loads((folder / "cases.json").read_text())
        listing["cases"] = [case for case in listing["cases"] if case["name"].startswith(tuple(DIAGNOSED[gate]))]
        (folder / "cases.json").write_text(json.dumps(listing))
        return folder

    return of_gate


@pytest.fixture
def break_subject(monkeypatch):
    def with_text(right, wrong):
        assert SOURCE.count(right) == 1
        broken = types.ModuleType("operations")
        exec(SOURCE.replace(right, wrong), broken.__dict__)  # noqa: S102
        monkeypatch.setattr(adapter, "OPERATIONS", broken.OPERATIONS)

    return with_text


@pytest.mark.parametrize("gate", FAULTS)
def test_the_subject_is_green(gate, tmp_path):
    assert judged(write_cases(gate, tmp_path / "cases"), tmp_path) == (0, [])


@pytest.mark.parametrize("gate", FAULTS)
@pytest.mark.parametrize("declared", ["--activations=bf16", "--activations=f32", "--sums=fp16"])
def test_it_is_green_with_another_arithmetic(gate, declared, tmp_path):
    assert judged(write_cases(gate, tmp_path / "cases", declared, "--max-rows=16"), tmp_path) == (0, [])


@pytest.mark.parametrize(("gate", "says", "right", "wrong"), [(it, *fault) for it in FAULTS for fault in FAULTS[it]])
def test_a_known_fault_is_named(gate, says, right, wrong, few_cases, break_subject, tmp_path):
    break_subject(right, wrong)
    code, red = judged(few_cases(gate), tmp_path)
    # An output that overflows fits no fault.
    finite = [case for case in red if case["reason"] == "numeric"]
    assert code == 4 and finite
    assert [case["detail"] for case in finite if not re.search(says, case.get("diagnosis", ""))] == []


def test_an_unknown_fault_of_one_expert_is_located(few_cases, break_subject, tmp_path):
    break_subject('f"experts.{e}", x[rows]', 'f"experts.{e}", x[rows][:, :: -1 if e == 1 else 1]')
    code, red = judged(few_cases("moe-fused"), tmp_path)
    assert code == 4
    assert all(re.search(r"take expert (\d or )*1", case["detail"]) and "diagnosis" not in case for case in red), red
