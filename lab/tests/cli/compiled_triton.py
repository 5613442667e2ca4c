"""Compiles a Triton kernel as for a GPU, and launches its PTX through the driver, without looking at the result."""

import ctypes

import triton
from kernel import fill
from triton.backends.compiler import GPUTarget

source = triton.compiler.ASTSource(fill, {"y": "*i32", "n": "i32", "WIDE": "constexpr"}, {"WIDE": False})
ptx = triton.compile(source, target=GPUTarget("cuda", 80, 32)).asm["ptx"]

cuda = ctypes.CDLL("libcuda.so.1")
context, module, function, y, unused = (ctypes.c_void_p() for _ in range(5))
n = ctypes.c_int(3)
assert cuda.cuInit(0) == 0
assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
assert cuda.cuCtxSetCurrent(context) == 0
assert cuda.cuModuleLoadData(ctypes.byref(module), ptx.encode()) == 0
assert cuda.cuModuleGetFunction(ctypes.byref(function), module, b"fill") == 0
assert cuda.cuMemAlloc_v2(ctypes.byref(y), ctypes.c_size_t(512)) == 0
arguments = (ctypes.c_void_p * 4)(*map(ctypes.addressof, [y, n, unused, unused]))
cuda.cuLaunchKernel(function, 1, 1, 1, 128, 1, 1, 0, None, arguments, None)
