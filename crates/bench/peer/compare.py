"""Times the lab and exllamav3 one after the other, on one GPU and the same files, and prints a Markdown table.

It first checks that the two compute the same logits.
Needs `pip install exllamav3==1.7.4 "tokenizers<1"`, and 25 GB of disk for random checkpoints.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import synthetic
from safetensors.numpy import load_file

WORK = ["linear", "moe", "decode", "batch", "round"]
PEER = [sys.executable, str(Path(__file__).with_name("peer.py"))]
# With more tokens than about this, exllamav3's expert block waits for the host.
PEER_UNSYNCED_TOKENS = 21
# The last is long enough for the paths of many rows.
PROMPT_LENGTHS = (1, 2, 3, 5, 8, 13, 21, 600)
# Rounding gives 2e-3, or 1e-2 with exllamav3's int8 activations, and another model gives 1.4.
# A near tie in a router may part the two on a few prompts, and a long one has more of them.
MOST_MEDIAN_LOGIT_ERROR = 2e-2


def measure(command: list[str], is_last_line: bool) -> dict[str, Any]:
    print("$", *command, file=sys.stderr, flush=True)
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(output.splitlines()[-1] if is_last_line else output)


def checkpoint(work: str, codebook: str, scratch: Path) -> str:
    """The expert block is timed, and logits are compared, on three layers of 216 experts."""
    folder = scratch / ("moe" if work == "moe" else "flash")
    if not folder.exists():
        synthetic.write(folder, *((3, 216, 0, False) if work == "moe" else (43, 32, 3, True)))
    return str(folder / codebook)


def logit_errors(lab: str, folder: str, scratch: Path) -> list[float]:
    """For each prompt, the norm of the difference in the next token's logits over the norm of the lab's."""
    generator = random.Random(0)
    prompts = [[generator.randrange(2, synthetic.VOCABULARY) for _ in range(length)] for length in PROMPT_LENGTHS]
    ids, logits = scratch / "ids.json", scratch / "logits.safetensors"
    theirs = measure([*PEER, "logits", "--checkpoint", folder, "--prompts", json.dumps(prompts)], True)["rows"]
    errors = []
    for prompt, peer in zip(prompts, theirs, strict=True):
        ids.write_text(json.dumps(prompt))
        options = ["--prompt-ids", str(ids), "--max-tokens", "1", "--logits", str(logits)]
        measure([lab, "run", folder, "--device", "cuda", "--json", *options], False)
        own = load_file(logits)["logits"][0]
        errors.append(float(np.linalg.norm(own - np.array(peer["logits"])) / np.linalg.norm(own)))
    return errors


def require_same_logits(lab: str, codebook: str, scratch: Path) -> str:
    errors = logit_errors(lab, checkpoint("moe", codebook, scratch), scratch)
    summary = f"With {codebook}, the logits differ by {np.median(errors):.1e} in the median and {np.max(errors):.1e} at most."
    if not np.median(errors) <= MOST_MEDIAN_LOGIT_ERROR:
        sys.exit(f"{summary} The two do not compute the same model, so nothing was timed.")
    return summary


def arguments_for(work: str, codebook: str, args: argparse.Namespace, scratch: Path) -> list[str]:
    if work == "linear":
        return [work, "--codebook", codebook]
    arguments = [work, "--checkpoint", checkpoint(work, codebook, scratch)]
    if work != "moe":
        arguments += ["--chunk", args.chunk]
    if work == "decode":
        arguments += ["--prefills", args.prefills]
    if work in ("decode", "round"):
        arguments += ["--context", *args.context]
    return arguments


def figure(row: dict[str, Any], is_op: bool) -> str:
    if is_op:
        return f"{row['microseconds']:.1f} µs"
    if row["name"].startswith("round"):
        return f"{row['microseconds'] / 1000:.2f} ms"
    runs = row.get("runs_tokens_per_second")
    return f"{row['tokens_per_second']:.1f} tok/s" + (f" ({min(runs):.0f} to {max(runs):.0f})" if runs else "")


def table_rows(work: str, codebook: str, ours: dict[str, Any], theirs: dict[str, Any]) -> Iterator[str]:
    is_op = work in ("linear", "moe")
    for peer in theirs["rows"]:
        own = next(it for it in ours["rows"] if it["name"] == peer["name"] and (not is_op or it["rows"] == peer["rows"]))
        name = f"{own['name']}, {own['rows']} rows" if is_op else own["name"]
        times = f"{own['tokens_per_second'] / peer['tokens_per_second']:.2f}"
        if work == "moe" and own["rows"] > PEER_UNSYNCED_TOKENS:
            times += " (exllamav3's time includes waits for the host)"
        cells = [name, codebook, figure(own, is_op), figure(peer, is_op), times, f"{own['bandwidth_share']:.0%}"]
        yield f"| {' | '.join(cells)} |"
    if not is_op:
        own_gb, peer_gb = ours["peak_bytes"] / 1e9, theirs["peak_bytes"] / 1e9
        yield f"| peak memory, {work} | {codebook} | {own_gb:.2f} GB | {peer_gb:.2f} GB | | |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lab", default="lab", help="the lab binary")
    parser.add_argument("--work", nargs="+", choices=WORK, default=WORK)
    parser.add_argument("--codebook", nargs="+", choices=list(synthetic.MARKERS), default=list(synthetic.MARKERS))
    parser.add_argument("--context", nargs="+", default=["4096", "393216"])
    parser.add_argument("--chunk", default="2048", help="the most tokens in one forward pass, on both sides")
    parser.add_argument("--prefills", default="3", help="how many times to run each prefill")
    parser.add_argument("--scratch", type=Path, help="keep the checkpoints and each side's JSON here")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as temporary:
        scratch = args.scratch or Path(temporary)
        scratch.mkdir(parents=True, exist_ok=True)
        for codebook in args.codebook:
            print(require_same_logits(args.lab, codebook, scratch), end="\n\n", flush=True)
        print("| Work | Codebook | Lab | exllamav3 | Times as fast | Of copy bandwidth |\n|---|---|---|---|---|---|")
        for codebook in args.codebook:
            for work in args.work:
                arguments = arguments_for(work, codebook, args, scratch)
                # Each side is saved as it ends, since a long comparison may be cut short.
                ours = measure([args.lab, "bench", "--device", "cuda", "--json", *arguments], False)
                (scratch / f"{work}-{codebook}-lab.json").write_text(json.dumps(ours))
                theirs = measure([*PEER, *arguments], True)
                (scratch / f"{work}-{codebook}-exllamav3.json").write_text(json.dumps(theirs))
                print(*table_rows(work, codebook, ours, theirs), sep="\n", flush=True)


if __name__ == "__main__":
    main()
