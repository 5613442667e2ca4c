"""Gives the tests `launch`, which runs a kernel on NumPy arrays: on the GPU if the lab has one, or else interpreted."""

import os

import pytest

ON_GPU = os.environ.get("LAB_DEVICE") == "cuda"
os.environ["TRITON_INTERPRET"] = "0" if ON_GPU else "1"


class HostTensor:
    """As much of a torch tensor as the interpreter asks for, so that it runs without torch. Nothing is copied."""

    dtype = "float32"

    def __init__(self, array):
        self.data_ptr = lambda: array.ctypes.data

    def _itself(self, *_, **__):
        return self

    untyped_storage = cpu = new_empty = set_ = copy_ = storage_offset = size = stride = _itself


@pytest.fixture
def launch():
    def run(kernel, arrays, *arguments):
        if not ON_GPU:
            return kernel[(1,)](*map(HostTensor, arrays), *arguments)
        import torch

        tensors = [torch.from_numpy(array).cuda() for array in arrays]
        kernel[(1,)](*tensors, *arguments)
        for array, tensor in zip(arrays, tensors, strict=True):
            array[:] = tensor.cpu().numpy()

    return run
