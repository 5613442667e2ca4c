// Runs exllamav3 1.7.4's GEMM and expert kernels on seeded inputs, without torch.
//
//   pip install --no-deps --target vendor exllamav3==1.7.4
//   nvcc -std=c++17 -arch=sm_90 --use_fast_math --expt-relaxed-constexpr -w
//       -I no_torch -I vendor/exllamav3/exllamav3_ext/quant kernels.cu -o kernels
//   ./kernels write FILE      on a GPU
//   ./kernels compare FILE    under `lab exec`
#include <cooperative_groups.h>
namespace cg = cooperative_groups;

#include <fstream>
#include <string>

#include "../programs/check.h"
#include "exl3_moe_kernel.cuh"
#include "exl3_gemm_kernel.cuh"
#define EXL3_MOE_COOP_DEFINE_ROT
#include "exl3_moe_coop_kernel.cuh"

using std::vector;

constexpr int HIDDEN = 512, INNER = 256, EXPERTS = 4, TOP_K = 2;
// Of the root mean square. Two units in the last place of fp16, in which the kernels keep every intermediate.
constexpr double RMS_BOUND = 0x1p-9, WORST_BOUND = 8 * RMS_BOUND;

std::fstream results;
bool writes, failed;
uint32_t seed;

half* random_halves(size_t count, float scale) {
  vector<half> values;
  for (int whole : random_whole<int>(count, -1000, 1000, ++seed)) values.push_back(whole * scale / 1000);
  return to_device(values);
}

template <class T>
T* zeros(size_t count) {
  return to_device(vector<T>(count));
}

struct Layer {
  uint16_t* trellis;
  half *suh, *svh;
  Layer(int k, int n, int bits)
      : trellis(to_device(random_whole<uint16_t>(k * n * bits / 16, 0, 65535, ++seed))),
        suh(random_halves(k, 1)),
        svh(random_halves(n, 0.25f)) {}
};

// One projection of every expert, as tables of pointers.
struct Projection {
  const uint16_t** trellis;
  const half **suh, **svh;
  Projection(int k, int n, int bits) {
    vector<const uint16_t*> weights;
    vector<const half*> ins, outs;
    for (int expert = 0; expert < EXPERTS; expert++) {
      const Layer layer(k, n, bits);
      weights.push_back(layer.trellis), ins.push_back(layer.suh), outs.push_back(layer.svh);
    }
    trellis = to_device(weights), suh = to_device(ins), svh = to_device(outs);
  }
};

template <class T>
void conclude(const char* name, const T* output, size_t count) {
  const vector<T> got = to_host(output, count);
  vector<T> want(count);
  if (writes) return void(results.write((const char*)got.data(), count * sizeof(T)));
  results.read((char*)want.data(), count * sizeof(T));
  double size = 0, error = 0, worst = 0;
  for (size_t i = 0; i < count; i++) {
    const double difference = double(got[i]) - double(want[i]);
    size += double(want[i]) * double(want[i]), error += difference * difference, worst = fmax(worst, fabs(difference));
  }
  error = sqrt(error / size), worst /= sqrt(size / count);
  const bool agrees = results && error <= RMS_BOUND && worst <= WORST_BOUND;
  printf("%s %s: rms %.1e, worst %.1e\n", agrees ? "ok" : "FAIL", name, error, worst);
  failed |= !agrees;
}

int* locks() {
  static int* buffer = zeros<int>(EXL3_SLOT_OFFSET + EXL3_SLOT_FLOATS);
  return buffer;
}

template <class Output>
void gemm(const char* name, fp_exl3_gemm_kernel kernel, int bits, int rows, int blocks, int threads, int shared) {
  Layer layer(HIDDEN, INNER, bits);
  half *input = random_halves(rows * HIDDEN, 1), *rotated = device_alloc<half>(rows * HIDDEN);
  Output* output = device_alloc<Output>(rows * INNER);
  int k = HIDDEN, n = INNER, *lock = locks();
  void* arguments[] = {&input, &layer.trellis, &output, &rows, &k, &n, &lock, &layer.suh, &rotated, &layer.svh};
  CUDA_CHECK(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared));
  CUDA_CHECK(cudaLaunchCooperativeKernel((void*)kernel, blocks, threads, arguments, shared));
  conclude(name, output, rows * INNER);
}

int expert_of(int token, int choice) { return choice == 0 ? 0 : 1 + token % (EXPERTS - 1); }

// Two groups of blocks draw experts from a queue. The first expert has more rows than one tile.
void prompt_experts() {
  const int tokens = 18, groups = 2;
  const Projection gate(HIDDEN, INNER, 3), up(HIDDEN, INNER, 3), down(INNER, HIDDEN, 3);
  vector<int64_t> counts(EXPERTS + 1), sorted;
  for (int expert = 0; expert < EXPERTS; expert++)
    for (int slot = 0; slot < tokens * TOP_K; slot++)
      if (expert_of(slot / TOP_K, slot % TOP_K) == expert) counts[expert]++, sorted.push_back(slot / TOP_K);
  const auto scratch = [&](int width) { return device_alloc<half>(groups * tokens * width); };
  const half *input = random_halves(tokens * HIDDEN, 1), *weights = random_halves(tokens * TOP_K, 1);
  float* output = zeros<float>(tokens * HIDDEN);
  const auto kernel = exl3_moe_kernel<3, 128, 1>;
  CUDA_CHECK(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, SMEM_MAX));
  kernel<<<dim3(MOE_SMS_PER_EXPERT, 1, groups), 512, SMEM_MAX>>>(
      input, scratch(HIDDEN), scratch(HIDDEN), scratch(INNER), scratch(INNER), output, gate.trellis, gate.suh, gate.svh,
      up.trellis, up.suh, up.svh, down.trellis, down.suh, down.svh, to_device(counts), to_device(sorted), weights, HIDDEN,
      INNER, EXPERTS, TOP_K, tokens, groups, 10.f, 0.f, MOE_ACT_SILU, 6, 6, 6, locks(), nullptr, nullptr, 1, tokens, nullptr, 0);
  conclude("experts of a prompt", output, tokens * HIDDEN);
}

void decode_experts(const char* name, int tokens) {
  using namespace exl3_moe_coop_ns;
  const Projection gate(HIDDEN, INNER, 3), up(HIDDEN, INNER, 3), down(INNER, HIDDEN, 3);
  const int slots = tokens * TOP_K;
  vector<int64_t> chosen;
  for (int slot = 0; slot < slots; slot++) chosen.push_back(expert_of(slot / TOP_K, slot % TOP_K));
  MoeCoopParams p = {};
  p.x = random_halves(tokens * HIDDEN, 1), p.sel = to_device(chosen), p.rw = random_halves(slots, 1);
  p.bsz = p.rows_max = tokens, p.topk = TOP_K, p.slots_max = slots, p.n_local = EXPERTS, p.min_expert = p.max_expert = -1;
  p.x_stride = p.out_stride = p.H = p.Hi = p.Ho = p.H_out = HIDDEN, p.I = INNER;
  p.g_trellis = (int64_t*)gate.trellis, p.g_suh = (int64_t*)gate.suh, p.g_svh = (int64_t*)gate.svh;
  p.u_trellis = (int64_t*)up.trellis, p.u_suh = (int64_t*)up.suh, p.u_svh = (int64_t*)up.svh;
  p.d_trellis = (int64_t*)down.trellis, p.d_suh = (int64_t*)down.suh, p.d_svh = (int64_t*)down.svh;
  p.act = MOE_COOP_ACT_SILU, p.act_limit = 10, p.gated = true, p.a_global = tokens > 1, p.ksplit_a = p.ksplit_b = 1;
  p.had_g = device_alloc<half>(slots * HIDDEN), p.had_u = device_alloc<half>(slots * HIDDEN);
  p.gu_g = device_alloc<half>(slots * INNER), p.gu_u = device_alloc<half>(slots * INNER);
  p.act_out = device_alloc<half>(slots * INNER), p.d_out = device_alloc<float>(slots * HIDDEN);
  p.ctr_a_len = slots * INNER / 128, p.ctr_b_len = tokens * HIDDEN / 128;
  p.ctr_a = zeros<int>(exl3_moe_coop_ctr_len(slots, tokens, INNER, HIDDEN));
  p.ctr_b = p.ctr_a + p.ctr_a_len, p.runs = p.ctr_b + p.ctr_b_len, p.out = device_alloc<float>(tokens * HIDDEN);
  const auto first = exl3_moe_coop_a_kernel<3, 2, true>, second = exl3_moe_coop_b_kernel<3, 2, false>;
  const int first_shared = smem_a_bytes<3>(p.a_global ? 0 : HIDDEN), second_shared = smem_b_bytes<3>();
  CUDA_CHECK(cudaFuncSetAttribute(first, cudaFuncAttributeMaxDynamicSharedMemorySize, first_shared));
  CUDA_CHECK(cudaFuncSetAttribute(second, cudaFuncAttributeMaxDynamicSharedMemorySize, second_shared));
  if (p.a_global) exl3_moe_coop_rot_kernel<<<CEIL_DIVIDE(slots * HIDDEN / 64, MOE_COOP_THREADS / 32), MOE_COOP_THREADS>>>(p);
  first<<<slots * 2 * INNER / 128, tile_threads<true>(), first_shared>>>(p);
  second<<<slots * HIDDEN / MOE_COOP_COLS, tile_threads<false>(), second_shared>>>(p);
  conclude(name, p.out, tokens * HIDDEN);
}

int main(int count, char** words) {
  if (count != 3) return 2;
  writes = words[1] == std::string("write");
  results.open(words[2], std::ios::binary | (writes ? std::ios::out : std::ios::in));
  const auto mcg = exl3_gemm_kernel<3, false, false, 1, EXL3_GEMM_SHAPE_2>;
  gemm<half>("3-bit mcg GEMM, 1 row", mcg, 3, 1, 12, 512, SMEM_MAX);
  gemm<half>("3-bit mcg GEMM, 19 rows", mcg, 3, 19, 12, 512, SMEM_MAX);
  gemm<float>("4-bit mul1 GEMM, 24 rows", exl3_gemm_kernel<4, false, true, 2, EXL3_GEMM_SHAPE_5>, 4, 24, 7, 512, SMEM_MAX);
  gemm<half>("2-bit mcg GEMV, 1 row", exl3_gemv_kernel<2, false, 1, 0, 0, false>, 2, 1, INNER / 32, 512, 0);
  prompt_experts();
  decode_experts("experts of 1 token", 1);
  decode_experts("experts of 4 tokens", 4);
  return failed || !results;
}
