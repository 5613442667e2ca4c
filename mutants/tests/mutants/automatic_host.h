// Stand-ins for CUDA and the cpu device, whose every effect enters a digest.
#include <stdio.h>
#include <string.h>

#define CPU_INLINE inline
typedef unsigned long long u64;
struct float2 { float x, y; };

static unsigned current, digest;
static const struct { unsigned x, y; } threadIdx = {11, 0}, blockIdx = {2, 1};

namespace cpu {
inline unsigned variant() { return current; }
inline void mark(unsigned short) {}
}  // namespace cpu

inline void absorb(unsigned value) { digest = digest * 1000003u + value; }
inline void __syncthreads() { absorb(1); }
inline void wait_copies() { absorb(2); }
inline int __shfl_xor_sync(unsigned mask, int value, int offset) { return value * 64 + offset + int(mask); }
inline int atomicAdd(int* at, int by) { return absorb(3), *at += by; }
inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a > b ? a : b; }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }

inline unsigned digest_of(void (*launch)(float*, int*, int), unsigned variant) {
    current = variant, digest = 0;
    for (int n = 1; n < 12; n++) {
        float out[256] = {};
        int count[8] = {};
        launch(out + 128, count + 4, n);
        for (float value : out) absorb(__float_as_uint(value) >> 7 ^ __float_as_uint(value));
        for (int value : count) absorb(value);
    }
    return digest;
}
