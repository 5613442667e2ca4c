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
import numpy as np
import pytest

LAB = os.environ.get("LAB", "lab")
SOURCE = (Path(__file__).parent / "operations.py").read_text()

GATE, UP = 'layer(t, f"{name}.w1", x, p)', 'layer(t, f"{name}.w3", x, p)'
CLAMPED_GATE, CLAMPED_UP = f"np.minimum({GATE}, limit)", f"np.clip({UP}, -limit, limit)"
SWIGLU = "gate * sigmoid(gate) * up"
FFN = "def ffn(name: str, x: Array) -> Array:"
FFN_WITH_LIMIT = "def ffn(name, x, given=limit):\n        limit = "
SHARED = 'y += ffn("shared_experts", x)'
WEIGHTS = 't["expert_weights"][rows, slots, None] *'
SUH, SVH, BIAS = ' * t[f"{name}.suh"]', ' * t[f"{name}.svh"]', ' + t.get(f"{name}.bias", 0)'
INPUT, OUTPUT = f"hadamard(x{SUH})", "hadamard(product)"
INT8 = "(lambda v: (v / (s := abs(v).max(1, keepdims=True) / 127)).round() * s)"
PAIRS = "np.s_[..., start::2], np.s_[..., start + 1 :: 2]"
VISIBLE = '(case["first_position"] + r + 1) // case["ratio"]'
WINDOW = 'end - case["sliding_window"]'

# What the diagnosis must say, and the text to replace with the fault.
OF_LAYERS = [
    ("another codebook, mul1", "codebook(marker)", 'codebook("mul1")'),
    ("another codebook, 3inst", "codebook(marker)", 'codebook("3inst")'),
    ("suh is missing", SUH, ""),
    ("suh is applied twice", SUH, 2 * SUH),
    ("svh is missing", SVH, ""),
    ("svh is applied twice", SVH, 2 * SVH),
    ("input's Hadamard transform is missing", INPUT, f"x{SUH}"),
    ("output's Hadamard transform is missing", OUTPUT, "product"),
    ("both Hadamard", "(v.reshape(-1, 128) @ HADAMARD).reshape(v.shape)", "v"),
    ("int8", "p.matmul(transformed,", f"p.matmul({INT8}(transformed),"),
    ("bias is missing", BIAS, ""),
    ("bias is added twice", BIAS, 2 * BIAS),
]
OF_TABLES = [
    ("YaRN is missing", "if factor is None", "if True"),
    ("rotation is missing", 'if case["rope_dim"] == 0', "if True"),
    ("other kind of layer", "frequencies(case)", 'frequencies(case | {"rope_theta": 1e4, "yarn_factor": None})'),
]
FAULTS = {
    "exl3-linear": [*OF_LAYERS, ("whole output", '"w", t["x"], p)', '"w", t["x"], p) * 2')],
    "dense-linear": OF_LAYERS[-2:],
    "moe-fused": [
        ("clamp comes after SiLU", SWIGLU, f"np.minimum((g := {GATE}) * sigmoid(g), limit) * up"),
        ("clamp comes after the product", SWIGLU, f"np.clip((g := {GATE}) * sigmoid(g) * {UP}, -limit, limit)"),
        ("clamp is missing$", 'if case["swiglu_limit"] is None', "if True"),
        ("clamp is missing on the gate", CLAMPED_GATE, GATE),
        ("clamp is missing on up", CLAMPED_UP, UP),
        ("no lower bound", CLAMPED_UP, f"np.minimum({UP}, limit)"),
        ("gate from below", CLAMPED_GATE, f"np.clip({GATE}, -limit, limit)"),
        ("clamp is missing in the shared", FFN, FFN_WITH_LIMIT + 'np.inf if "shared" in name else given'),
        ("clamp is missing in the routed", FFN, FFN_WITH_LIMIT + 'given if "shared" in name else np.inf'),
        (
            "gate and up are swapped",
            f"{CLAMPED_GATE}\n        up = {CLAMPED_UP}",
            f"np.minimum({UP}, limit)\n        up = np.clip({GATE}, -limit, limit)",
        ),
        ("weights.* not applied", WEIGHTS, ""),
        ("weights.* applied twice", WEIGHTS, f"{WEIGHTS} {WEIGHTS}"),
        ("scale is applied twice or not at all", WEIGHTS, f"1.5 * {WEIGHTS}"),
        ("scale is wrongly applied to the shared", SHARED, f"{SHARED} * 1.5"),
        ("shared expert is missing", SHARED, "pass"),
        ("shared expert is added twice", SHARED, f"{SHARED} * 2"),
        ("whole output", SWIGLU, f"2 * {SWIGLU}"),
        OF_LAYERS[0],
        OF_LAYERS[7],
    ],
    "router": [
        ("routed scale is missing", 'case["routed_scale"] * ', ""),
        ("routed scale is applied twice", 'case["routed_scale"]', 'case["routed_scale"] ** 2'),
        ("not normalised", " / picked.sum(1, keepdims=True)", ""),
        ("bias is missing from the choice", ' + t["gate.bias"]', ""),
        ("bias goes into the weights", "take_along_axis(scores,", 'take_along_axis(scores + t.get("gate.bias", 0),'),
        ("sigmoid", "np.sqrt(np.logaddexp(0, logits.astype(np.float64)))", "sigmoid(logits.astype(np.float64))"),
        ("square root", "np.sqrt(np.logaddexp(", "(np.logaddexp("),
    ],
    "hyper-connection": [
        ("transposed", "rij,rih->rjh", "rji,rih->rjh"),
        ("transposed", "c.reshape(rows, 16)", "c.transpose(0, 2, 1).reshape(rows, 16)"),
        ("factor of 2", "post = 2 * ", "post = "),
        ("first round", 'range(case["hc_sinkhorn_iters"] - 1)', "[]"),
        ("norm's weight", 't["norm.weight"] * norm(np.einsum', "norm(np.einsum"),
    ],
    "rope": [
        *OF_TABLES,
        ("half the rotated width", PAIRS, 'np.s_[..., start : (half := -case["rope_dim"] // 2)], np.s_[..., half:]'),
        ("first channels", PAIRS, 'np.s_[..., : case["rope_dim"] : 2], np.s_[..., 1 : case["rope_dim"] : 2]'),
        ("wrong way", "angles = positions", "angles = -positions"),
        ("off by one", "angles = positions", "angles = (positions + 1)"),
        ("in f32", "None] * frequencies(case)", "None].astype(np.float32) * frequencies(case).astype(np.float32)"),
        ("norm is missing", 'norm(heads, case["norm_eps"])', 'heads / t.get("norm.weight", 1)'),
        ("norm's weight", 't.get("norm.weight", 1)', "1"),
        ("epsilon", 'norm(heads, case["norm_eps"])', "norm(heads, 0)"),
    ],
    "attention": [
        *OF_TABLES,
        ("off by one: it is too long", WINDOW, f"{WINDOW} - 1"),
        ("off by one: it is too short", WINDOW, f"{WINDOW} + 1"),
        ("sink is missing", 't["attn_sink"]', 't["attn_sink"] - np.inf'),
        ("entries are left out", 'if "chosen" in t', "if False"),
        ("lack their scale", " / math.sqrt(512)", ""),
        ("forwards", "y, -positions", "y, positions"),
    ],
    "compressor": [
        *OF_TABLES,
        ("ape is missing", ' + t["ape"]', ""),
        ("norm's weight", 't["norm.weight"] * norm(pooled', "norm(pooled"),
        ("overlap", "np.concatenate([before, v[..., width:]], 1)", "v[..., width:]"),
        (
            "halves",
            "overlapped(kv, 0), overlapped(g,",
            "overlapped(np.roll(kv, width, 2), 0), overlapped(np.roll(g, width, 2),",
        ),
        ("by its number", "positions, case)[:, 0]", "positions // ratio, case)[:, 0]"),
        ("last position", "positions, case)[:, 0]", "positions + ratio - 1, case)[:, 0]"),
    ],
    "indexer": [
        ("one position too early", VISIBLE, VISIBLE.replace("+ 1", "+ 2")),
        ("one position too late", VISIBLE, VISIBLE.replace("+ 1", "")),
        ("whole block too early", VISIBLE, f"{VISIBLE} + 1"),
        ("ReLU", "np.maximum(dots, 0)", "dots"),
        ("head weights", 't["head_weights"][r] @', "np.ones(heads, np.float32) @"),
    ],
}
# Faults of exl3-linear that only some cases show, after the start of those cases' names.
OF_ONE_CASE = [
    (
        "widths-of-256",
        "the transformed input is rounded to int8",
        "p.matmul(transformed,",
        f"p.matmul({INT8}(transformed.reshape(-1, 256)).reshape(x.shape),",
    ),
    (
        "resident-sums-past-fp16",
        "the product is kept in fp16 before the output's transform, and overflows",
        OUTPUT,
        "hadamard(rounded(product, np.float16))",
    ),
]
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
    # Some faults overflow.
    with np.errstate(all="ignore"):
        adapter.main(cases, folder / "outputs")
    command = [LAB, "judge", cases, folder / "outputs", "-o", folder / "run", "--json"]
    run = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    found = json.loads(run.stdout)["gates"][0]["baseline"]["cases"]
    return run.returncode, [case for case in found if case["status"] != "green"]


@pytest.fixture(scope="session")
def few_cases(tmp_path_factory):
    @functools.cache
    def of_gate(gate, *names):
        folder = write_cases(gate, tmp_path_factory.mktemp(gate), "--max-rows", "16")
        listing = json.loads((folder / "cases.json").read_text())
        starts = tuple(names or DIAGNOSED[gate])
        listing["cases"] = [case for case in listing["cases"] if case["name"].startswith(starts)]
        (folder / "cases.json").write_text(json.dumps(listing))
        return folder

    return of_gate


@pytest.fixture
def break_subject(monkeypatch):
    def with_text(right, wrong):
        assert SOURCE.count(right) == 1
        broken = types.ModuleType("operations")
        exec(SOURCE.replace(right, wrong), broken.__dict__)  # noqa: S102
        monkeypatch.setattr(adapter, "GATES", broken.GATES)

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


@pytest.mark.parametrize(("name", "says", "right", "wrong"), OF_ONE_CASE)
def test_a_fault_is_named_in_the_case_made_for_it(name, says, right, wrong, few_cases, break_subject, tmp_path):
    break_subject(right, wrong)
    code, red = judged(few_cases("exl3-linear", name), tmp_path)
    assert code == 4 and red
    assert [case["detail"] for case in red if says not in case.get("diagnosis", "")] == []


def test_an_unknown_fault_of_one_expert_is_located(few_cases, break_subject, tmp_path):
    break_subject("x[rows]", "x[rows][:, :: -1 if expert == 1 else 1]")
    code, red = judged(few_cases("moe-fused"), tmp_path)
    assert code == 4
    assert all(re.search(r"take expert (\d or )*1", case["detail"]) and "diagnosis" not in case for case in red), red


def test_coarse_rounding_is_not_taken_for_a_scale(few_cases, break_subject, tmp_path):
    break_subject("p.wide(weights)", "weights.astype(np.float16)")
    code, red = judged(few_cases("router"), tmp_path)
    assert code == 4
    assert [case["detail"] for case in red if "scale is applied" in case["detail"]] == []


def test_a_choice_that_repeats_an_expert_is_red_with_no_ratio(few_cases, break_subject, tmp_path):
    break_subject('"expert_ids": ids,', '"expert_ids": ids * 0,')
    code, red = judged(few_cases("router", "8-experts"), tmp_path)
    assert code == 4 and red
    assert [case["ratio"] for case in red] == [None] * len(red)
