"""Times a lab.toml's automatic mutants in one build, against a build for each: python3 one_build.py target/release/lab

The project is generated C++ that compiles at once, and its build then sleeps. Both runs are timed whole, which takes
about two hours.
"""

import argparse
import collections
import json
import random
import subprocess
import tempfile
import time
from pathlib import Path

GATES = 4
MIXER = """
unsigned mix_{n}(const unsigned* x, int n) {{
    unsigned h = {0}u;
    for (int i = 0; i < n; i++) {{
        h = h * {1}u + (x[i] ^ {2}u);
        if (h % 7 == 3) h += x[i] >> 3;
    }}
    return h;
}}
"""
# The tests never sit on the threshold of `large`, and never call `spare`.
WEAKLY_TESTED = """
int large(unsigned h) { return h > 1000u && h < 4000000000u; }
unsigned spare(unsigned a, unsigned b) { return (a + 1) * (b - 2) ^ (a >> 3 | b << 4); }
"""
MAIN = """
#include <stdio.h>
int main(int, char** words) {{
    unsigned x[256];
    for (int i = 0; i < 256; i++) x[i] = i * 2654435761u + 99;
    {calls}
    printf("%d %d %d", large(5), large(5000), large(4100000000u));
}}
"""


def write_project(folder: Path, functions: int) -> None:
    rng = random.Random(0)
    mixers = [MIXER.format(*(rng.randrange(1 << 20, 1 << 30) | 1 for _ in range(3)), n=n) for n in range(functions)]
    calls = [f"if (*words[1] == '{n % GATES}') printf(\"%u \", mix_{n}(x + 64, 99));" for n in range(functions)]
    (folder / "code.h").write_text("".join(mixers) + WEAKLY_TESTED)
    (folder / "test.cpp").write_text('#include "code.h"' + MAIN.format(calls="\n    ".join(calls)))
    subprocess.run(["c++", "test.cpp", "-o", "real"], cwd=folder, check=True)
    for gate in range(GATES):
        (folder / f"{gate}.txt").write_bytes(subprocess.check_output([folder / "real", str(gate)]))


def try_all(lab: str, top: Path, switches: bool, sleep: float) -> tuple[dict[str, str], int, float]:
    """Each mutant's outcome, the number of builds, and the seconds."""
    name = "one" if switches else "each"
    # Like any incremental build, it does nothing while the source is unchanged.
    build = f"[ test -nt code.h ] || {{ echo >>../../{name}.builds; sleep {sleep}; c++ test.cpp -o test; }}"
    gates = [f"[gates.g{n}]\nrun = './test {n} | cmp - {n}.txt'\nauto = [{{ file = 'code.h' }}]\n" for n in range(GATES)]
    manifest = f"switches = {json.dumps(switches)}\nbuild = '{build}'\nartifacts = ['test']\n"
    (top / "project" / "lab.toml").write_text(manifest + "".join(gates))
    start = time.monotonic()
    command = [lab, *f"matrix --auto --json --device cpu -d project --scratch {name} -o {name}.out".split()]
    record = json.loads(subprocess.run(command, cwd=top, stdout=subprocess.PIPE, check=False).stdout)
    seconds = time.monotonic() - start
    outcomes = {mutant["name"]: mutant["outcome"] for gate in record["gates"] for mutant in gate["mutants"]}
    return outcomes, len((top / f"{name}.builds").read_text()), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lab", type=Path)
    parser.add_argument("--functions", type=int, default=31)
    parser.add_argument("--build-seconds", type=float, default=10)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        top, lab = Path(temporary), str(arguments.lab.resolve())
        (top / "project").mkdir()
        write_project(top / "project", arguments.functions)
        shared, builds, fast = try_all(lab, top, True, arguments.build_seconds)
        print(f"{len(shared)} mutants: {dict(collections.Counter(shared.values()))}")
        print(f"one build for all: {builds} builds, {fast:.0f} s", flush=True)
        own, builds, slow = try_all(lab, top, False, arguments.build_seconds)
        print(f"a build for each: {builds} builds, {slow:.0f} s, which is {slow / fast:.1f} times as long")
    if shared != own:
        raise SystemExit(f"the outcomes differ: {sorted(shared.items() ^ own.items())}")
    print("the outcomes are the same")


if __name__ == "__main__":
    main()
