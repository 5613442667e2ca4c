// The board is a file that every process of a test maps. The lab writes the variant to run there, and reads the marks.
#ifndef LAB_BOARD
#define LAB_BOARD
#ifdef __CUDACC__
#define LAB_INLINE static __host__ __device__ __forceinline__
#else
#define LAB_INLINE static __inline__ __attribute__((unused))
#endif

#ifdef __CUDACC_RTC__
LAB_INLINE unsigned lab_variant(void) { return 0; }
LAB_INLINE void lab_mark(unsigned) {}
#else

struct lab_board {
    unsigned variant, armed, collected;
    unsigned char marks[@MARKS@];
};
extern int lab_open(const char*, int, ...) __asm__("open");
extern int lab_close(int) __asm__("close");
extern int lab_getpid(void) __asm__("getpid");
extern void* lab_mmap(void*, unsigned long, int, int, int, long) __asm__("mmap");
static struct lab_board* lab_mapped;

__attribute__((constructor(101), noinline)) static void lab_map(void) {
    static struct lab_board unshared;
    const int read_and_write = 2, readable_and_writable = 3, shared = 1, file = lab_open(@PATH@, read_and_write);
    void* const at = lab_mmap(0, sizeof unshared, readable_and_writable, shared, file, 0);
    if (file >= 0) lab_close(file);
    lab_mapped = at == (void*)-1 ? &unshared : (struct lab_board*)at;
    lab_mapped->marks[0] = 1;
}

static __inline__ __attribute__((unused)) struct lab_board* lab_host(void) {
    if (!lab_mapped) lab_map();
    return lab_mapped;
}

#ifdef __CUDACC__
// Each CUDA file has a copy on every device: armed at the start with one more than the variant, and collected at the end.
static __constant__ unsigned lab_device_variant;
static __device__ unsigned char lab_device_marks[@MARKS@];

static struct lab_devices {
    int count, process;

    lab_devices() { arm(); }
    ~lab_devices() { collect(); }

    void arm() {
        const unsigned variant = lab_host()->variant + 1;
        int current = 0;
        process = lab_getpid();
        if (cudaGetDeviceCount(&count) != cudaSuccess || cudaGetDevice(&current) != cudaSuccess) count = 0;
        __atomic_fetch_add(&lab_host()->armed, count, __ATOMIC_RELAXED);
        for (int device = 0; device < count; device++)
            if (cudaSetDevice(device) == cudaSuccess) cudaMemcpyToSymbol(lab_device_variant, &variant, sizeof variant);
        if (count > 1) cudaSetDevice(current);
        cudaGetLastError();
    }

    // A device that was reset has lost its marks, and is no longer armed.
    void collect() {
        static unsigned char marks[@MARKS@];
        int current = 0;
        if (count == 0 || lab_host()->variant != 0 || process != lab_getpid() || cudaGetDevice(&current) != cudaSuccess) return;
        for (int device = 0; device < count; device++) {
            unsigned variant = 0;
            if (cudaSetDevice(device) != cudaSuccess || cudaDeviceSynchronize() != cudaSuccess) continue;
            if (cudaMemcpyFromSymbol(&variant, lab_device_variant, sizeof variant) != cudaSuccess || variant != 1) continue;
            if (cudaMemcpyFromSymbol(marks, lab_device_marks, sizeof marks) != cudaSuccess) continue;
            for (unsigned id = 0; id < sizeof marks; id++)
                if (marks[id]) lab_host()->marks[id] = 1;
            __atomic_fetch_add(&lab_host()->collected, 1, __ATOMIC_RELAXED);
        }
        cudaSetDevice(current);
    }

    cudaError_t reset() {
        collect();
        const cudaError_t status = cudaDeviceReset();
        arm();
        return status;
    }
} lab_devices_here;
#define cudaDeviceReset() lab_devices_here.reset()
#endif

#ifdef __CUDA_ARCH__
LAB_INLINE unsigned lab_variant(void) { return lab_device_variant - 1; }
LAB_INLINE void lab_mark(unsigned id) { if (lab_device_variant == 1) lab_device_marks[id] = 1; }
#else
LAB_INLINE unsigned lab_variant(void) { return lab_host()->variant; }
LAB_INLINE void lab_mark(unsigned id) { if (!lab_host()->marks[id]) lab_host()->marks[id] = 1; }
#endif
#endif
#endif
