// FAULT: race. The second stream reads the table without waiting for the stream that fills it.
// A launcher as generated code has it: the driver's calls, a library of PTX, questions about pointers, and a pool.
#include <cuda.h>

#include <cstring>
#include <string>

#include "check.h"

#define DRIVER_CHECK(call) CUDA_CHECK(cudaError_t(call))

const char* const FILL = R"(.version 7.0 .target sm_80 .address_size 64
  .visible .global .u32 factor = 3;
  .visible .entry fill(.param .u64 table) {
    .reg .b32 %t, %v; .reg .b64 %at;
    mov.u32 %t, %tid.x; ld.param.u64 %at, [table]; mad.wide.u32 %at, %t, 4, %at;
    ld.global.u32 %v, [factor]; mul.lo.u32 %v, %v, %t; st.global.u32 [%at], %v;
  })";

extern "C" __global__ void gather(const int* table, int* out) { out[threadIdx.x] = table[63 - threadIdx.x]; }

int main() {
  CUdevice device;
  CUcontext context;
  CUlibrary library;
  CUkernel kernel;
  CUfunction fill, own;
  CUstream first, second;
  CUevent filled;
  CUmemoryPool pool;
  CUdeviceptr table, out, factor, base, seen;
  size_t bytes, stack;
  unsigned flags, type;
  int active, tensor_maps, grid, block;
  char bus[32];
  const char *name, *error;
  DRIVER_CHECK(cuInit(0));
  DRIVER_CHECK(cuDeviceGet(&device, 0));
  DRIVER_CHECK(cuDeviceGetPCIBusId(bus, sizeof bus, device));
  DRIVER_CHECK(cuDeviceGetAttribute(&tensor_maps, CU_DEVICE_ATTRIBUTE_TENSOR_MAP_ACCESS_SUPPORTED, device));
  DRIVER_CHECK(cuDevicePrimaryCtxRetain(&context, device));
  DRIVER_CHECK(cuDevicePrimaryCtxGetState(device, &flags, &active));
  DRIVER_CHECK(cuCtxSetCurrent(context));
  DRIVER_CHECK(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 4096));
  DRIVER_CHECK(cuCtxGetLimit(&stack, CU_LIMIT_STACK_SIZE));
  DRIVER_CHECK(cuLibraryLoadData(&library, FILL, nullptr, nullptr, 0, nullptr, nullptr, 0));
  DRIVER_CHECK(cuGetErrorName(cuLibraryGetKernel(&kernel, library, "absent"), &error));
  DRIVER_CHECK(cuLibraryGetKernel(&kernel, library, "fill"));
  DRIVER_CHECK(cuKernelSetAttribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 60000, kernel, device));
  DRIVER_CHECK(cuKernelGetFunction(&fill, kernel));
  DRIVER_CHECK(cuOccupancyMaxPotentialBlockSize(&grid, &block, fill, nullptr, 0, 64));
  DRIVER_CHECK(cuLibraryGetGlobal(&factor, nullptr, library, "factor"));
  CUDA_CHECK(cudaGetFuncBySymbol(&own, (void*)gather));
  DRIVER_CHECK(cuFuncGetName(&name, own));

  cuuint64_t keep = ~0ull, kept = 0;
  DRIVER_CHECK(cuDeviceGetDefaultMemPool(&pool, device));
  DRIVER_CHECK(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep));
  DRIVER_CHECK(cuMemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &kept));
  DRIVER_CHECK(cuStreamCreate(&first, CU_STREAM_NON_BLOCKING));
  DRIVER_CHECK(cuStreamCreate(&second, CU_STREAM_NON_BLOCKING));
  DRIVER_CHECK(cuEventCreate(&filled, CU_EVENT_DISABLE_TIMING));
  DRIVER_CHECK(cuMemAlloc(&table, 64 * sizeof(int)));
  DRIVER_CHECK(cuMemAllocFromPoolAsync(&out, 64 * sizeof(int), pool, second));
  DRIVER_CHECK(cuPointerGetAttribute(&seen, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, table + 8));
  DRIVER_CHECK(cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, table));
  DRIVER_CHECK(cuMemGetAddressRange(&base, &bytes, table + 8));

  void* arguments[] = {&table, &out};
  DRIVER_CHECK(cuStreamWriteValue32(first, factor, 5, 0));
  DRIVER_CHECK(cuLaunchKernel(fill, 1, 1, 1, block, 1, 1, 60000, first, arguments, nullptr));
  DRIVER_CHECK(cuEventRecord(filled, first));
#ifndef FAULT
  DRIVER_CHECK(cuStreamWaitEvent(second, filled, 0));
#endif
  DRIVER_CHECK(cuLaunchKernel(own, 1, 1, 1, 64, 1, 1, 0, second, arguments, nullptr));
  // The right half of each row of eight, from the second row on.
  std::vector<int> got(7 * 4), want(7 * 4);
  CUDA_MEMCPY2D copy = {};
  copy.srcMemoryType = CU_MEMORYTYPE_DEVICE, copy.srcDevice = out, copy.srcPitch = 32;
  copy.srcXInBytes = 16, copy.srcY = 1;
  copy.dstMemoryType = CU_MEMORYTYPE_HOST, copy.dstHost = got.data();
  copy.dstPitch = copy.WidthInBytes = 16, copy.Height = 7;
  DRIVER_CHECK(cuMemcpy2DAsync(&copy, second));
  DRIVER_CHECK(cuCtxSynchronize());
  DRIVER_CHECK(cuLibraryUnload(library));
  for (int i = 0; i < 7 * 4; ++i) want[i] = 5 * (63 - (12 + i / 4 * 8 + i % 4));
  const std::vector<int> answers = {
      active, stack == 4096, kept == keep, seen == table + 8, type == CU_MEMORYTYPE_DEVICE, base == table, bytes == 256,
      grid > 0, bus[4] == ':', !strcmp(name, "gather"), !strcmp(error, "CUDA_ERROR_NOT_FOUND")};
  return differs("gathered", got, want) | differs("answers", answers, std::vector<int>(answers.size(), 1));
}
