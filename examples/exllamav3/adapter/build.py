"""Builds exllamav3's kernels for 3 bits, unchanged, into build/kernels.so. Its whole extension has over 200 files.

`build.py moe` builds only the fused experts with the mcg codebook.
"""

import os
import re
import shlex
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

HERE = Path(__file__).resolve().parent
BUILD = HERE / "build"
LIBRARY = BUILD / "kernels.so"
THEIRS = HERE.parent / "vendor" / "exllamav3" / "exllamav3_ext"
TORCH = Path(torch.__file__).parent
DISPATCH = ["exl3_gemv", "exl3_gemv_fp32", "exl3_gemm", "exl3_gemv_int8", "exl3_moe", "exl3_kernel_map", "exl3_devctx"]
INSTANCES = ["comp_unit_3_cb1", "comp_unit_3_cb2", "moe_inst_k3_cb1", "moe_inst_k3_cb2"]
INT8_INSTANCES = ["gemv_int8_inst_sq_k3", "gemv_int8_inst_coop_k3"]
SOURCES = [
    *(THEIRS / "quant" / f"{name}.cu" for name in [*DISPATCH, "coop_autotune"]),
    *(THEIRS / "quant" / "comp_units" / f"exl3_{name}.cu" for name in INSTANCES + INT8_INSTANCES),
    HERE / "binding.cpp",
]
MOE_ONLY = {"exl3_moe", "exl3_devctx", "exl3_moe_inst_k3_cb1", "binding"}
# Those of exllamav3's own build, and those that torch adds to any extension's.
FLAGS = [
    *("-O3", "--use_fast_math", "-std=c++17", "--expt-relaxed-constexpr", "-Xcompiler=-fPIC", "-w"),
    *(
        f"-D__CUDA_NO_{name}__"
        for name in ("HALF_OPERATORS", "HALF_CONVERSIONS", "HALF2_OPERATORS", "BFLOAT16_CONVERSIONS")
    ),
    *(f"-I{folder}" for folder in (THEIRS, TORCH / "include", sysconfig.get_path("include"))),
]


def is_fresh(target: Path, rule: Path) -> bool:
    """`rule` is the Makefile rule in which nvcc has listed the headers."""
    if not (target.exists() and rule.exists()):
        return False
    inputs = map(Path, shlex.split(rule.read_text().replace("\\\n", " ").partition(": ")[2]))
    return all(it.exists() and it.stat().st_mtime_ns <= target.stat().st_mtime_ns for it in inputs)


def compiled(source: Path) -> Path:
    target, rule = BUILD / f"{source.stem}.o", BUILD / f"{source.stem}.d"
    if not is_fresh(target, rule):
        outputs = ["-MD", "-MF", str(rule), "-o", str(target)]
        subprocess.run(["nvcc", *FLAGS, "-arch=native", "--split-compile=0", "-c", source, *outputs], check=True)
    return target


def link(inputs: list[Path]) -> None:
    libraries = [
        f"-L{TORCH / 'lib'}",
        f"-Xlinker=-rpath={TORCH / 'lib'}",
        "-lc10",
        "-lc10_cuda",
        "-ltorch_cpu",
        "-ltorch_cuda",
    ]
    subprocess.run(["nvcc", "-shared", "-Xcompiler=-fPIC", *inputs, *libraries, "-o", LIBRARY], check=True)


def stubs() -> str:
    """Its tables name the kernels of every rate. Those that were left out become null pointers."""
    report = subprocess.check_output(["ldd", "-r", LIBRARY], text=True, stderr=subprocess.STDOUT)
    if re.search(r"lib(c10|torch).*not found", report):
        raise SystemExit(report)
    absent = sorted(set(re.findall(r"undefined symbol: (?!_?Py)(\w+).*kernels\.so", report)))
    return "".join(f"void* {it}() {{ return 0; }}\n" if it.startswith("_Z") else f"void* {it}[64];\n" for it in absent)


if __name__ == "__main__":
    BUILD.mkdir(exist_ok=True)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = list(pool.map(compiled, [it for it in SOURCES if sys.argv[1:] != ["moe"] or it.stem in MOE_ONLY]))
    link(objects)
    (BUILD / "stubs.c").write_text(stubs())
    link([*objects, BUILD / "stubs.c"])
