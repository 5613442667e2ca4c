// What NVRTC has built in: keywords, vector types, and the intrinsics that the kernels use.

// Inline, so that only the kernel asked for is compiled. Flat, because GCC does not instrument the structs that a
// call takes or returns.
#define __global__ inline __attribute__((flatten))
#define __device__
#define __host__
#define __forceinline__ CPU_INLINE
#define __noinline__ __attribute__((noinline))
#define __restrict__
#define __launch_bounds__(...)
#define __grid_constant__
#define __align__(bytes) __attribute__((aligned(bytes)))
// A host thread runs one block at a time. Under the checks, arrays lie far apart so that an overrun lands in a gap.
#define __shared__ static thread_local __align__(CPU_CHECKS ? 65536 : 16)

#define CPU_VECTORS(name, T)                                                                     \
    struct __align__(8) name##2 { T x, y; };                                                     \
    struct __align__(16) name##4 { T x, y, z, w; };                                              \
    CPU_INLINE name##2 make_##name##2(T x, T y) { return {x, y}; }                               \
    CPU_INLINE name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
CPU_VECTORS(uint, unsigned)
CPU_VECTORS(int, int)
CPU_VECTORS(float, float)
struct uint3 { unsigned x, y, z; };

#define threadIdx (uint3{cpu::thread_index(), 0, 0})
#define blockDim (uint3{cpu::block_threads(), 1, 1})
#define blockIdx (uint3{cpu::block_index(0), cpu::block_index(1), cpu::block_index(2)})
#define gridDim (uint3{cpu::grid_size(0), cpu::grid_size(1), cpu::grid_size(2)})

// ---- Bits.

CPU_INLINE unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
CPU_INLINE int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
CPU_INLINE float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
CPU_INLINE float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
CPU_INLINE int __popc(unsigned x) { return __builtin_popcount(x); }
CPU_INLINE int __clz(int x) { return x ? __builtin_clz(x) : 32; }
CPU_INLINE int __ffs(int x) { return __builtin_ffs(x); }
CPU_INLINE unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }

CPU_INLINE unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
    return (unsigned __int128)a * b >> 64;
}

CPU_INLINE unsigned __funnelshift_l(unsigned lo, unsigned hi, unsigned shift) {
    return ((unsigned long long)hi << 32 | lo) << (shift & 31) >> 32;
}

CPU_INLINE unsigned __funnelshift_r(unsigned lo, unsigned hi, unsigned shift) {
    return ((unsigned long long)hi << 32 | lo) >> (shift & 31);
}

CPU_INLINE unsigned __byte_perm(unsigned a, unsigned b, unsigned selector) {
    const unsigned long long bytes = (unsigned long long)b << 32 | a;
    return (bytes >> 8 * (selector & 7) & 255) | (bytes >> 8 * (selector >> 4 & 7) & 255) << 8 |
           (bytes >> 8 * (selector >> 8 & 7) & 255) << 16 | (bytes >> 8 * (selector >> 12 & 7) & 255) << 24;
}

CPU_INLINE unsigned __dp4a(unsigned a, unsigned b, unsigned c) {
    return c + (a & 255) * (b & 255) + (a >> 8 & 255) * (b >> 8 & 255) + (a >> 16 & 255) * (b >> 16 & 255) +
           (a >> 24) * (b >> 24);
}

// ---- Arithmetic.

// A NaN loses to a number, and -0 is below +0.
CPU_INLINE float fminf(float a, float b) {
    return a == b ? __uint_as_float(__float_as_uint(a) | __float_as_uint(b)) : a < b || b != b ? a : b;
}

CPU_INLINE float fmaxf(float a, float b) {
    return a == b ? __uint_as_float(__float_as_uint(a) & __float_as_uint(b)) : a > b || b != b ? a : b;
}

template <class A, class B>
CPU_INLINE auto min(A a, B b) {
    const decltype(a + b) x = a, y = b;
    return x < y ? x : y;
}

template <class A, class B>
CPU_INLINE auto max(A a, B b) {
    const decltype(a + b) x = a, y = b;
    return x > y ? x : y;
}

CPU_INLINE float min(float a, float b) { return fminf(a, b); }
CPU_INLINE float max(float a, float b) { return fmaxf(a, b); }
CPU_INLINE float fabsf(float x) { return __builtin_fabsf(x); }
CPU_INLINE float copysignf(float x, float sign) { return __builtin_copysignf(x, sign); }
CPU_INLINE float floorf(float x) { return __builtin_floorf(x); }
CPU_INLINE float ceilf(float x) { return __builtin_ceilf(x); }
CPU_INLINE float rintf(float x) { return __builtin_rintf(x); }
CPU_INLINE float fmaf(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
CPU_INLINE float sqrtf(float x) { return __builtin_sqrtf(x); }
CPU_INLINE float rsqrtf(float x) { return 1.0 / __builtin_sqrt(x); }
CPU_INLINE float expf(float x) { return __builtin_expf(x); }
CPU_INLINE float exp2f(float x) { return __builtin_exp2f(x); }
CPU_INLINE float logf(float x) { return __builtin_logf(x); }
CPU_INLINE float log2f(float x) { return __builtin_log2f(x); }
CPU_INLINE float log1pf(float x) { return __builtin_log1pf(x); }

// Reduced to the nearest quarter turn first, so that multiples of one half give exact zeros.
CPU_INLINE void sincospif(float x, float* sine, float* cosine) {
    const double quarters = __builtin_rint(2.0 * x), angle = (x - quarters / 2) * 3.14159265358979323846;
    const double quadrant = quarters - 4 * __builtin_floor(quarters / 4);
    const float s = __builtin_sin(angle), c = __builtin_cos(angle);
    *sine = quadrant == 0 ? s : quadrant == 1 ? c : quadrant == 2 ? -s : -c;
    *cosine = quadrant == 0 ? c : quadrant == 1 ? -s : quadrant == 2 ? -c : s;
}

// ---- Blocks and warps.

// Each barrier in the text has a number of its own, which unlike its line survives an edit to a comment.
#define __syncthreads() cpu::meet(cpu::BARRIER | __COUNTER__ << 8)
#define __syncthreads_or(...) ((int)cpu::exchange(cpu::BARRIER_OR | __COUNTER__ << 8, (int)(__VA_ARGS__) != 0))

CPU_INLINE __attribute__((noreturn)) void __trap() { cpu::fail(cpu::FAULT, "executed __trap()"); }

CPU_INLINE void __threadfence() {
    cpu::note(cpu::FENCE);
#if !CPU_CHECKS
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
#endif
}

namespace cpu {

CPU_INLINE Meeting whole_warp(unsigned mask, Meeting meeting) {
    if (mask != ~0u) fail(UNDEFINED, "used a warp operation without the full mask");
    return meeting;
}

// Reads from position `source` of this lane's group of `width`, or from itself if there is no such position.
template <class T>
CPU_INLINE T shuffle(unsigned mask, T value, unsigned source, int width) {
    static_assert(sizeof(T) == 4, "the cpu device shuffles 32-bit values only");
    const unsigned lane = thread_index() & 31, from = source < (unsigned)width ? (lane & -width) + source : lane;
    return __builtin_bit_cast(T, exchange(whole_warp(mask, SHUFFLE), __builtin_bit_cast(unsigned, value), from & 31));
}

// Flipping bits turns signed order, and reversed order, into unsigned order.
CPU_INLINE unsigned extreme(unsigned mask, unsigned value, unsigned flip) {
    return exchange(whole_warp(mask, MAXIMUM), value ^ flip) ^ flip;
}

}  // namespace cpu

template <class T>
CPU_INLINE T __shfl_sync(unsigned mask, T value, int lane, int width = 32) {
    return cpu::shuffle(mask, value, lane & (width - 1), width);
}

template <class T>
CPU_INLINE T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = 32) {
    return cpu::shuffle(mask, value, (cpu::thread_index() & (width - 1)) - (delta & 31), width);
}

template <class T>
CPU_INLINE T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = 32) {
    return cpu::shuffle(mask, value, (cpu::thread_index() & (width - 1)) + (delta & 31), width);
}

// Unlike the other shuffles, this one may reach into an earlier group.
template <class T>
CPU_INLINE T __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32) {
    const unsigned lane = cpu::thread_index() & 31, source = lane ^ (flip & 31);
    return cpu::shuffle(mask, value, source <= (lane | (width - 1)) ? source : lane, 32);
}

CPU_INLINE void __syncwarp(unsigned mask = ~0u) { cpu::meet(cpu::whole_warp(mask, cpu::SYNC_WARP)); }

CPU_INLINE unsigned __ballot_sync(unsigned mask, int vote) {
    return cpu::exchange(cpu::whole_warp(mask, cpu::BALLOT), vote != 0);
}

CPU_INLINE int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
CPU_INLINE int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }

template <class T>
CPU_INLINE unsigned __match_any_sync(unsigned mask, T value) {
    return cpu::exchange(cpu::whole_warp(mask, cpu::MATCH), __builtin_bit_cast(unsigned, value));
}

CPU_INLINE unsigned __reduce_add_sync(unsigned mask, unsigned value) {
    return cpu::exchange(cpu::whole_warp(mask, cpu::SUM), value);
}

CPU_INLINE int __reduce_add_sync(unsigned mask, int value) { return __reduce_add_sync(mask, (unsigned)value); }
CPU_INLINE unsigned __reduce_max_sync(unsigned mask, unsigned value) { return cpu::extreme(mask, value, 0); }
CPU_INLINE unsigned __reduce_min_sync(unsigned mask, unsigned value) { return cpu::extreme(mask, value, ~0u); }
CPU_INLINE int __reduce_max_sync(unsigned mask, int value) { return cpu::extreme(mask, value, 0x80000000u); }
CPU_INLINE int __reduce_min_sync(unsigned mask, int value) { return cpu::extreme(mask, value, 0x7fffffffu); }

// ---- Atomics. Their signed sums wrap, as on a GPU.

#define CPU_ATOMIC(name, result)                                                                    \
    template <class T, class Operand>                                                               \
    CPU_INLINE T name(T* address, Operand operand) {                                                \
        const auto update = [](T a, T b) CPU_UNSANITIZED -> T {                                     \
            return result;                                                                          \
        };                                                                                          \
        return cpu::atomic<T>(address, operand, update);                                            \
    }
CPU_ATOMIC(atomicAdd, a + b)
CPU_ATOMIC(atomicMax, a > b ? a : b)
CPU_ATOMIC(atomicMin, a < b ? a : b)
CPU_ATOMIC(atomicOr, a | b)
CPU_ATOMIC(atomicExch, b)
