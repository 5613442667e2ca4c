"""Times the lab and exllamav3 one after the other, on one GPU and the same files, and prints a Markdown table.

Needs `pip install exllamav3==1.7.4 pydantic marisa_trie`, and 25 GB of disk for random checkpoints.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import synthetic

WORK = ["linear", "moe", "decode", "batch"]


def measure(command: list[str], is_last_line: bool) -> dict[str, Any]:
    print("$", *command, file=sys.stderr, flush=True)
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(output.splitlines()[-1] if is_last_line else output)


def arguments_for(work: str, codebook: str, contexts: list[str], scratch: Path) -> list[str]:
    if work == "linear":
        return [work, "--codebook", codebook]
    folder = scratch / ("moe" if work == "moe" else "flash")
    if not folder.exists():
        synthetic.write(folder, *((3, 216, 0) if work == "moe" else (43, 32, 3)))
    return [work, "--checkpoint", str(folder / codebook), *(["--context", *contexts] if work == "decode" else [])]


def table_rows(work: str, codebook: str, ours: dict[str, Any], theirs: dict[str, Any]) -> Iterator[str]:
    is_op = work in ("linear", "moe")
    for peer in theirs["rows"]:
        own = next(it for it in ours["rows"] if it["name"] == peer["name"] and (not is_op or it["rows"] == peer["rows"]))
        name = f"{own['name']}, {own['rows']} rows" if is_op else own["name"]
        key, unit = ("microseconds", "µs") if is_op else ("tokens_per_second", "tok/s")
        times = own["tokens_per_second"] / peer["tokens_per_second"]
        share = own["bandwidth_share"]
        yield f"| {name} | {codebook} | {own[key]:.1f} {unit} | {peer[key]:.1f} {unit} | {times:.2f} | {share:.0%} |"
    if not is_op:
        own_gb, peer_gb = ours["peak_bytes"] / 1e9, theirs["peak_bytes"] / 1e9
        yield f"| peak memory, {work} | {codebook} | {own_gb:.2f} GB | {peer_gb:.2f} GB | | |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lab", default="lab", help="the lab binary")
    parser.add_argument("--work", nargs="+", choices=WORK, default=WORK)
    parser.add_argument("--codebook", nargs="+", choices=list(synthetic.MARKERS), default=list(synthetic.MARKERS))
    parser.add_argument("--context", nargs="+", default=["4096", "393216"])
    parser.add_argument("--scratch", type=Path, help="keep the checkpoints and each side's JSON here")
    args = parser.parse_args()

    print("| Work | Codebook | Lab | exllamav3 | Times as fast | Of copy bandwidth |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as temporary:
        scratch = args.scratch or Path(temporary)
        scratch.mkdir(parents=True, exist_ok=True)
        for codebook in args.codebook:
            for work in args.work:
                arguments = arguments_for(work, codebook, args.context, scratch)
                ours = measure([args.lab, "bench", "--device", "cuda", "--json", *arguments], False)
                theirs = measure([sys.executable, str(Path(__file__).with_name("peer.py")), *arguments], True)
                (scratch / f"{work}-{codebook}.json").write_text(json.dumps({"lab": ours, "exllamav3": theirs}))
                print(*table_rows(work, codebook, ours, theirs), sep="\n", flush=True)


if __name__ == "__main__":
    main()
