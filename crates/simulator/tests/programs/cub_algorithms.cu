// FAULT: race. The barrier between two uses of the same temporary storage is missing.
// Covers CUB's block and device algorithms on ragged sizes, which copy unwritten bytes and look back across blocks.
#include <algorithm>
#include <cub/block/block_load.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>
#include <numeric>

#include "check.h"

__global__ void scan_and_total(const int* in, int* sums, int* total, int n) {
  using Load = cub::BlockLoad<int, 128, 4, cub::BLOCK_LOAD_WARP_TRANSPOSE>;
  using Scan = cub::BlockScan<int, 128>;
  using Reduce = cub::BlockReduce<int, 128>;
  __shared__ union {
    Load::TempStorage load;
    Scan::TempStorage scan;
    Reduce::TempStorage reduce;
  } storage;
  int items[4];
  Load(storage.load).Load(in, items, n);
#ifndef FAULT
  __syncthreads();
#endif
  Scan(storage.scan).InclusiveSum(items, items);
  __syncthreads();
  for (int i = 0; i < 4; ++i)
    if (4 * threadIdx.x + i < n) sums[4 * threadIdx.x + i] = items[i];
  int sum = Reduce(storage.reduce).Sum(in[threadIdx.x], 77);
  if (threadIdx.x == 0) *total = sum;
}

int main() {
  const int n = 20011, few = 333;
  auto in = random_whole<int>(n, -999, 999, 21), sums = in, sorted = in;
  std::partial_sum(in.begin(), in.end(), sums.begin());
  std::sort(sorted.begin(), sorted.end());
  int *d_in = to_device(in), *d_out = device_alloc<int>(n), *d_total = device_alloc<int>(1);
  scan_and_total<<<1, 128>>>(d_in, d_out, d_total, few);
  int bad = differs("block scan", to_host(d_out, few), {sums.begin(), sums.begin() + few});
  bad |= differs<int>("block total", to_host(d_total, 1), {sums[76]});
#ifndef FAULT
  size_t bytes = 0;
  CUDA_CHECK(cub::DeviceScan::InclusiveSum(nullptr, bytes, d_in, d_out, n));
  CUDA_CHECK(cub::DeviceScan::InclusiveSum(device_alloc<char>(bytes), bytes, d_in, d_out, n));
  bad |= differs("device scan", to_host(d_out, n), sums);
  CUDA_CHECK(cub::DeviceRadixSort::SortKeys(nullptr, bytes, d_in, d_out, n));
  CUDA_CHECK(cub::DeviceRadixSort::SortKeys(device_alloc<char>(bytes), bytes, d_in, d_out, n));
  bad |= differs("device sort", to_host(d_out, n), sorted);
#endif
  return bad;
}
