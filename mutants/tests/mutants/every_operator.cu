// A site for every operator, in code that ends and stays within its padded buffer whatever is changed.
constexpr int PITCH = 4;

template <int FACTOR, int OFFSET = 3> int affine(int x) { return x * FACTOR + OFFSET; }

template <int FACTOR> void kernel(float* out, int* count, int n) {
    const int lane = threadIdx.x % 8 + blockIdx.x;
    if (lane >= n) return;
    const unsigned long long far = u64(n) * 3000000000u;
#pragma unroll
    for (int i = 0; i < n; i += 2) {
        float third = float(affine<FACTOR, 5>(i)) / 3.0f;
        if (i > 0 && !(i & 4)) out[i * PITCH] = -third;
        out[min(i, 5) + 1] += i < lane || i == 6 ? third : 0.5f;
    }
    __syncthreads();
    wait_copies();
    count[1] = __shfl_xor_sync(0xffu, lane << 1 | 1, 2) - int(far >> 32);
    atomicAdd(count, ~lane ^ 9);
    const int position = n * 7000, experts = n % 16 * 30;
    float sum = 0.0f;
    for (int i = 0; i < experts; i++) sum += 0.3f;
    reinterpret_cast<float2*>(out)[-3] = float2{sum, 1.5f};
    out[-2] = sum + float(position);
}

void launch(float* out, int* count, int n) { kernel<7>(out, count, n); }
