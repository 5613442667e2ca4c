// The plain product that stands in for cuBLASLt: on the cpu device, and on a GPU without it. It is slow, and only
// gates run it. `Matmul` in matmul.rs describes the arguments.

struct Matmul {
    const unsigned short* input;
    const unsigned short* weights;
    void* output;
    unsigned rows, inputs, outputs, batch;
    unsigned input_pitch, weight_pitch, output_pitch;
    unsigned output_is_half;
    float scale;
    unsigned unused;
};

#ifdef __CUDA_ARCH__
__device__ float widen(unsigned short half) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(half));
    return wide;
}

__device__ unsigned short narrow(float wide) {
    unsigned short half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(wide));
    return half;
}
#else
inline float widen(unsigned short half) { return cpu::widen(half)[0]; }
inline unsigned short narrow(float wide) { return cpu::narrow(cpu::Floats{wide}); }
#endif

__device__ float add_pair(float sum, unsigned x, unsigned w) {
    return fmaf(widen(x >> 16), widen(w >> 16), fmaf(widen(x), widen(w), sum));
}

// Grid: (batch · outputs / threads, rows). It never overlaps its neighbours.
__global__ void matmul(const Matmul args) {
#ifndef __CUDA_ARCH__
    cpu::note(cpu::WAIT_FOR_PREVIOUS_KERNEL);
#endif
    const unsigned long long row = blockIdx.y, column = blockIdx.x * blockDim.x + threadIdx.x;
    if (column >= args.batch * args.outputs) return;
    const uint4* input = (const uint4*)(args.input + row * args.input_pitch + column / args.outputs * args.inputs);
    const uint4* weights = (const uint4*)(args.weights + column * args.weight_pitch);
    float sum = 0.0f;
    for (unsigned run = 0; run < args.inputs / 8; run++) {
        const uint4 x = input[run], w = weights[run];
        sum += add_pair(add_pair(add_pair(add_pair(0.0f, x.x, w.x), x.y, w.y), x.z, w.z), x.w, w.w);
    }
    if (args.output_is_half)
        ((unsigned short*)args.output)[row * args.output_pitch + column] = narrow(sum * args.scale);
    else
        ((float*)args.output)[row * args.output_pitch + column] = sum * args.scale;
}
