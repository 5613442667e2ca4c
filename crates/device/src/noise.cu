// Fills words with SplitMix64's sequence.

struct NoiseArgs {
    unsigned* words;
    unsigned long long count, seed;
};

__global__ void noise(const NoiseArgs args) {
    for (unsigned long long i = blockIdx.x * blockDim.x + threadIdx.x; i < args.count; i += gridDim.x * blockDim.x) {
        unsigned long long state = args.seed + i * 0x9E3779B97F4A7C15ull;
        state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9ull;
        args.words[i] = (state ^ state >> 27) * 0x94D049BB133111EBull >> 32;
    }
}
