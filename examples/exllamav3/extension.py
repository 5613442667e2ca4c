"""Builds the one file of exllamav3 that holds its Hadamard kernels. Run it to build, or import it to load."""

from pathlib import Path

from torch.utils.cpp_extension import load

HERE = Path(__file__).parent
THEIRS = HERE / "vendor" / "exllamav3" / "exllamav3_ext"

load(
    name="lab_hadamard",
    sources=[str(HERE / "binding.cpp"), str(THEIRS / "quant" / "hadamard.cu")],
    extra_include_paths=[str(THEIRS)],
    is_python_module=False,
)
