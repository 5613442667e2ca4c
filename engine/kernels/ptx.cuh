// The instructions that CUDA C++ has no plain spelling for, on sm_80 and later.
//
// This is the only file with inline PTX or device conditionals. Each piece has its CPU twin beside it, written
// against the cpu device's `cpu::` runtime, and the conformance check compares the two on a GPU.
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

// ---- Half precision. Pairs travel as one u32, low half first. Everything rounds to nearest even.

struct f16 {
    u16 bits;
};

__device__ __forceinline__ f16 to_f16(float value) {
#ifdef __CUDA_ARCH__
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return f16{bits};
#else
    return f16{(u16)cpu::narrow(cpu::Floats{value})};
#endif
}

__device__ __forceinline__ float to_f32(f16 value) {
#ifdef __CUDA_ARCH__
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
    return wide;
#else
    return cpu::widen(value.bits)[0];
#endif
}

__device__ __forceinline__ u32 pack_f16x2(float lo, float hi) {
#ifdef __CUDA_ARCH__
    u32 pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(hi), "f"(lo));
    return pair;
#else
    return cpu::narrow(cpu::Floats{lo, hi});
#endif
}

__device__ __forceinline__ float2 unpack_f16x2(u32 pair) {
#ifdef __CUDA_ARCH__
    float lo, hi;
    asm("{ .reg .f16 lo, hi; mov.b32 {lo, hi}, %2; cvt.f32.f16 %0, lo; cvt.f32.f16 %1, hi; }"
        : "=f"(lo), "=f"(hi)
        : "r"(pair));
    return make_float2(lo, hi);
#else
    const cpu::Floats wide = cpu::widen(pair);
    return make_float2(wide[0], wide[1]);
#endif
}

// The sum of a's halves, and the sum of b's. The adder picks halves by itself, which spares the logic unit a shuffle.
__device__ __forceinline__ u32 add_halves(u32 a, u32 b) {
#ifdef __CUDA_ARCH__
    u32 sums;
    asm("{ .reg .f16 a0, a1, b0, b1, s0, s1; mov.b32 {a0, a1}, %1; mov.b32 {b0, b1}, %2;"
        " add.rn.f16 s0, a0, a1; add.rn.f16 s1, b0, b1; mov.b32 %0, {s0, s1}; }"
        : "=r"(sums)
        : "r"(a), "r"(b));
    return sums;
#else
    return cpu::narrow(cpu::widen((a & 0xffff) | b << 16) + cpu::widen(a >> 16 | (b & 0xffff0000)));
#endif
}

// The explicit `.rn` stops the assembler from fusing a product into a sum.
__device__ __forceinline__ u32 mul_f16x2(u32 a, u32 b) {
#ifdef __CUDA_ARCH__
    u32 product;
    asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(product) : "r"(a), "r"(b));
    return product;
#else
    return cpu::narrow(cpu::widen(a) * cpu::widen(b));
#endif
}

__device__ __forceinline__ u32 fma_f16x2(u32 a, u32 b, u32 c) {
#ifdef __CUDA_ARCH__
    u32 result;
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
    return result;
#else
    return cpu::narrow(cpu::add_to_odd(cpu::widen(a) * cpu::widen(b), cpu::widen(c)));
#endif
}

// ---- Bits and approximations.

// (value & MASK) ^ FLIP in one instruction; the compiler spends two on a pair of constants.
template <u32 MASK, u32 FLIP> __device__ __forceinline__ u32 and_xor(u32 value) {
#ifdef __CUDA_ARCH__
    u32 result;
    asm("lop3.b32 %0, %1, %2, %3, 0x6a;" : "=r"(result) : "r"(value), "n"(MASK), "n"(FLIP));
    return result;
#else
    return (value & MASK) ^ FLIP;
#endif
}

// Within 2 ulp. Subnormal results become zero.
__device__ __forceinline__ float fast_exp2(float x) {
#ifdef __CUDA_ARCH__
    float result;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
    return result;
#else
    return cpu::flush(exp2f(x));
#endif
}

// Within 1 ulp. Subnormal inputs and results become zero.
__device__ __forceinline__ float fast_reciprocal(float x) {
#ifdef __CUDA_ARCH__
    float result;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
    return result;
#else
    return cpu::flush(1.0f / cpu::flush(x));
#endif
}

// ---- Tensor cores: c (16 x 8, f32) += a (16 x 16) . b (16 x 8). With g = lane / 4 and t = 2 * (lane % 4):
//   a[0] = A[g][t, t+1]   a[1] = A[g+8][t, t+1]   a[2] = A[g][t+8, t+9]   a[3] = A[g+8][t+8, t+9]
//   b0 = B[t, t+1][g]     b1 = B[t+8, t+9][g]     c[0, 1] = C[g][t, t+1]  c[2, 3] = C[g+8][t, t+1]

__device__ __forceinline__ void mma_f16(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#ifdef __CUDA_ARCH__
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
    cpu::mma(c, a, b0, b1);
#endif
}

// ---- The last step of a codebook, for four weights in each lane of a whole warp. On sm_90, where decoding binds, the
// tensor cores take it over from the adder. They round once, to nearest even, if the exact result has at most 24 bits.
// Other cards wait for memory instead, and their rounding has not been measured.

#if __CUDA_ARCH__ == 900
// With more rows to multiply, the tensor cores have work enough.
constexpr int FEW_ROWS = 16;

// (low half + high half) · scale + addend, for each of four. The second operand picks out each lane's own.
__device__ __forceinline__ void scale_sums_of_halves(u32 (&pairs)[2], const u32 (&four)[4], u32 scales, u32 addends) {
    const u32 column = threadIdx.x % 32 / 4, own = threadIdx.x % 4 * 2;
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {%0,%1}, {%2,%3,%4,%5}, {%6,%7}, {%8,%8};"
                 : "=r"(pairs[0]), "=r"(pairs[1])
                 : "r"(four[0]), "r"(four[2]), "r"(four[1]), "r"(four[3]), "r"(column == own ? scales : 0),
                   "r"(column == own + 1 ? scales : 0), "r"(addends));
}
#endif

// The sum of each one's halves.
template <int ROWS> __device__ __forceinline__ void add_halves_in_warp(u32 (&pairs)[2], const u32 (&four)[4]) {
#if __CUDA_ARCH__ == 900
    if (ROWS <= FEW_ROWS) return scale_sums_of_halves(pairs, four, 0x3c003c00u, 0);
#endif
    pairs[0] = add_halves(four[0], four[1]), pairs[1] = add_halves(four[2], four[3]);
}

// Each one's low half, scaled and added to. Its high half must be zero.
template <int ROWS>
__device__ __forceinline__ void fma_in_warp(u32 (&pairs)[2], const u32 (&four)[4], u32 scales, u32 addends) {
#if __CUDA_ARCH__ == 900
    if (ROWS <= FEW_ROWS) return scale_sums_of_halves(pairs, four, scales, addends);
#endif
    pairs[0] = fma_f16x2(__byte_perm(four[0], four[1], 0x5410), scales, addends);
    pairs[1] = fma_f16x2(__byte_perm(four[2], four[3], 0x5410), scales, addends);
}

#ifdef __CUDA_ARCH__
__device__ __forceinline__ u32 shared_address(const void* pointer) { return (u32)__cvta_generic_to_shared(pointer); }
#endif

// Loads 8 x 8 matrices of 16-bit values. Lane 8m + i gives the address of row i of matrix m, 16-byte aligned,
// and r[m] = M[g][t, t+1].
__device__ __forceinline__ void load_matrices(u32 (&r)[4], const void* shared_row) {
#ifdef __CUDA_ARCH__
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(shared_address(shared_row))
                 : "memory");
#else
    cpu::load_matrices(cpu::MATRICES, r, shared_row);
#endif
}

// r[m] = M[t, t+1][g].
__device__ __forceinline__ void load_matrices_transposed(u32 (&r)[4], const void* shared_row) {
#ifdef __CUDA_ARCH__
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(shared_address(shared_row))
                 : "memory");
#else
    cpu::load_matrices(cpu::MATRICES_TRANSPOSED, r, shared_row);
#endif
}

// ---- Hopper's wgmma: a product by four warps, which reads its second operand straight from shared memory. It has no
// twin. Elsewhere the caller computes the same sums with `mma_f16`.

// Comes between a thread's copies of a tile to shared memory and the barrier after which it is multiplied.
template <int ROWS> __device__ __forceinline__ void fence_for_warpgroup_mma() {
#if __CUDA_ARCH__ == 900 && defined(__CUDA_ARCH_FEAT_SM90_ALL)
    if constexpr (ROWS >= 64) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

#if __CUDA_ARCH__ == 900 && defined(__CUDA_ARCH_FEAT_SM90_ALL)
// Starts sums(e) += columns 8p to 8p + 15 of a . rows 8e to 8e + 7 of b, for eight e from `first` on.
template <class Sums>
__device__ __forceinline__ void start_warpgroup_mma(Sums sums, int first, const u32 (&a)[8][2], int p, const f16* b) {
    // The address and the distance between eights of rows, both in units of 16 bytes, and the 128-byte swizzle.
    const u64 descriptor = shared_address(b) / 16 | 64ull << 32 | 1ull << 62;
#define SUMS(e) "+f"(sums(first + e)[0]), "+f"(sums(first + e)[1]), "+f"(sums(first + e)[2]), "+f"(sums(first + e)[3])
    asm volatile(
        "wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,"
        "%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31}, {%32,%33,%34,%35}, %36, 1, 1, 1, 0;"
        : SUMS(0), SUMS(1), SUMS(2), SUMS(3), SUMS(4), SUMS(5), SUMS(6), SUMS(7)
        : "r"(a[p][0]), "r"(a[p][1]), "r"(a[p + 1][0]), "r"(a[p + 1][1]), "l"(descriptor + 64 * first + p));
#undef SUMS
}

template <int ROWS, int EIGHTS>
__device__ __forceinline__ void warpgroup_mma(float (&c)[EIGHTS][2][4], const u32 (&a)[2][8][2], const f16* b) {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int i = 0; i < ROWS / 8; i++)
        start_warpgroup_mma([&](int e) { return c[e][i % 2]; }, i / 8 * 8, a[i % 2], i / 2 % 4 * 2, b);
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
}
#endif

// c[e][s] += a[s] (16 x 64) . rows 8e to 8e + 7 of b, if the card and the tile allow it. a[s][p][h] is columns 8p + t
// and 8p + t + 1 of row g + 8h. b is aligned to 1,024 bytes, and its row r has its 16-byte run p at place p ^ r % 8.
template <int EIGHTS>
__device__ __forceinline__ bool try_warpgroup_mma(float (&c)[EIGHTS][2][4], const u32 (&a)[2][8][2], const f16* b,
                                                  bool needs_only_64_rows) {
#if __CUDA_ARCH__ == 900 && defined(__CUDA_ARCH_FEAT_SM90_ALL)
    if constexpr (EIGHTS >= 8) {
        needs_only_64_rows ? warpgroup_mma<64>(c, a, b) : warpgroup_mma<8 * EIGHTS>(c, a, b);
        return true;
    }
#endif
    return false;
}

// Calls use(s, e, products) with a[s] (16 × 128) . rows 8e to 8e + 7 of b, if the card and the tile allow it. Both come
// in halves of 64 columns, laid out as above. One strip is multiplied while the one before is used.
template <int EIGHTS, int STRIPS, class Use>
__device__ __forceinline__ bool try_warpgroup_products(const u32 (&a)[STRIPS][2][8][2], const f16* const (&b)[2],
                                                       Use use) {
#if __CUDA_ARCH__ == 900 && defined(__CUDA_ARCH_FEAT_SM90_ALL)
    if constexpr (EIGHTS == 8) {
        float products[STRIPS][EIGHTS][4] = {};
        const auto start = [&](int s) {
            asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
            for (int i = 0; i < 8; i++)
                start_warpgroup_mma([&](int e) { return products[s][e]; }, 0, a[s][i / 4], i % 4 * 2, b[i / 4]);
            asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
        };
        start(0);
#pragma unroll
        for (int s = 0; s < STRIPS; s++) {
            if (s + 1 < STRIPS) {
                start(s + 1);
                asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
            } else {
                asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
            }
#pragma unroll
            for (int e = 0; e < EIGHTS; e++) {
                float (&four)[4] = products[s][e];
                // Keeps the compiler from reading them before the wait.
                asm volatile("" : "+f"(four[0]), "+f"(four[1]), "+f"(four[2]), "+f"(four[3]));
                use(s, e, four);
            }
        }
        return true;
    }
#endif
    return false;
}

// ---- Asynchronous copies of 16 aligned bytes, past L1. Other threads need a barrier after the copier's wait.

__device__ __forceinline__ void copy_async(void* shared, const void* global) {
#ifdef __CUDA_ARCH__
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(shared)), "l"(global) : "memory");
#else
    cpu::copy_async(shared, global);
#endif
}

// Closes a group of this thread's copies. An empty group counts too.
__device__ __forceinline__ void commit_copies() {
#ifdef __CUDA_ARCH__
    asm volatile("cp.async.commit_group;" ::: "memory");
#else
    cpu::note(cpu::COMMIT_COPIES);
#endif
}

// Waits for all of this thread's groups but the latest PENDING.
template <int PENDING> __device__ __forceinline__ void wait_copies() {
#ifdef __CUDA_ARCH__
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#else
    cpu::note(cpu::WAIT_COPIES, nullptr, PENDING);
#endif
}

// ---- Loads with a cache policy.

// For data that is read once and that this launch does not write, such as weights.
__device__ __forceinline__ u32 load_streaming(const u32* global) {
#ifdef __CUDA_ARCH__
    u32 v;
    asm volatile("ld.global.nc.L1::no_allocate.u32 %0, [%1];" : "=r"(v) : "l"(global));
    return v;
#else
    return cpu::load(cpu::READ_CONSTANT, global);
#endif
}

__device__ __forceinline__ uint2 load_streaming(const uint2* global) {
#ifdef __CUDA_ARCH__
    uint2 v;
    asm volatile("ld.global.nc.L1::no_allocate.v2.u32 {%0,%1}, [%2];" : "=r"(v.x), "=r"(v.y) : "l"(global));
    return v;
#else
    return cpu::load(cpu::READ_CONSTANT, global);
#endif
}

__device__ __forceinline__ uint4 load_streaming(const uint4* global) {
#ifdef __CUDA_ARCH__
    uint4 v;
    asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0,%1,%2,%3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                 : "l"(global));
    return v;
#else
    return cpu::load(cpu::READ_CONSTANT, global);
#endif
}

// For data that another block of this launch wrote, or that is read before the wait. It never reads a stale line of L1.
__device__ __forceinline__ u32 load_fresh(const u32* global) {
#ifdef __CUDA_ARCH__
    u32 v;
    asm volatile("ld.global.cg.u32 %0, [%1];" : "=r"(v) : "l"(global) : "memory");
    return v;
#else
    return cpu::load(cpu::READ_GLOBAL, global);
#endif
}

__device__ __forceinline__ float4 load_fresh(const float4* global) {
#ifdef __CUDA_ARCH__
    float4 v;
    asm volatile("ld.global.cg.v4.f32 {%0,%1,%2,%3}, [%4];"
                 : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w)
                 : "l"(global)
                 : "memory");
    return v;
#else
    return cpu::load(cpu::READ_GLOBAL, global);
#endif
}

// Counts from 0 to `last` and round again, and returns the count before. It has a fence on either side.
__device__ __forceinline__ u32 count_arrival(u32* global, u32 last) {
    u32 before;
#ifdef __CUDA_ARCH__
    asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;" : "=r"(before) : "l"(global), "r"(last) : "memory");
#else
    __threadfence();
    before = cpu::atomic(global, last, [](u32 count, u32 last) { return count < last ? count + 1 : 0; });
    __threadfence();
#endif
    return before;
}

// A hint. Whatever the address, it changes no result.
__device__ __forceinline__ void prefetch_l2(const void* global) {
#ifdef __CUDA_ARCH__
    asm volatile("prefetch.global.L2 [%0];" ::"l"(global));
#endif
}

// ---- Programmatic dependent launch: on sm_90 and later a kernel may start while earlier ones still run.

// Comes before any global write, and before any read of what an earlier launch wrote. The compiler may move loads
// through `const __restrict__` pointers above it, so keep those for data that no kernel writes.
__device__ __forceinline__ void wait_for_previous_kernel() {
#ifndef __CUDA_ARCH__
    cpu::note(cpu::WAIT_FOR_PREVIOUS_KERNEL);
#elif __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Lets the next kernel start once every block has called this or ended. It still waits for this one's results.
__device__ __forceinline__ void release_next_kernel() {
#ifndef __CUDA_ARCH__
    cpu::note(cpu::RELEASE_NEXT_KERNEL);
#elif __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// The launch's `shared_bytes`, aligned as wgmma needs.
template <class T> __device__ __forceinline__ T* dynamic_shared() {
#ifdef __CUDA_ARCH__
    extern __shared__ __align__(__CUDA_ARCH__ == 900 ? 1024 : 16) u8 dynamic_shared_bytes[];
    return reinterpret_cast<T*>(dynamic_shared_bytes);
#else
    return static_cast<T*>(cpu::dynamic_shared());
#endif
}
