// c = a × b for square matrices, in shared tiles of 16 × 16.
struct Params {
    const float* a;
    const float* b;
    float* c;
    unsigned long long size;
};

__global__ void sgemm(Params p) {
    __shared__ float a[16][16], b[16][16];
    const unsigned n = p.size, x = threadIdx.x % 16, y = threadIdx.x / 16;
    const unsigned row = blockIdx.y * 16 + y, column = blockIdx.x * 16 + x;
    float sum = 0;
    for (unsigned start = 0; start < n; start += 16) {
        a[y][x] = p.a[row * n + start + x];
        b[y][x] = p.b[(start + y) * n + column];
        __syncthreads();
        for (unsigned k = 0; k < 16; ++k) sum = fmaf(a[y][k], b[k][x], sum);
        __syncthreads();
    }
    p.c[row * n + column] = sum;
}
