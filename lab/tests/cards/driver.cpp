// A stand-in for the driver of a GB10 whose file cache is full. Its memory is the host's, and it runs no kernel but
// `lab doctor`'s. The variables that it reads start with STAND_IN.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int setting(const char* name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }
static char square;
template <class T> static int give(T* to, T value) { return *to = value, 0; }

#define SUCCEEDS(name) int name() { return 0; }
#define GIVES_HANDLE(name) int name(void** handle) { return give<void*>(handle, handle); }

extern "C" {
int cuDriverGetVersion(int* version) { return setting("STAND_IN_STUB", 0) ? 34 : give(version, setting("STAND_IN_VERSION", 13000)); }
int cuGetErrorString(int, const char** text) { return give(text, "the stand-in refuses"); }
int cuDeviceGetCount(int* count) { return give(count, 1); }
int cuDeviceGet(int* device) { return give(device, 0); }
int cuDeviceGetName(char* name) { return strcpy(name, "Stand-in"), 0; }

int cuDeviceGetAttribute(int* value, int which) {
    enum { MULTIPROCESSORS = 16, INTEGRATED = 18, MAJOR = 75, MINOR = 76, SHARED_BYTES = 97 };
    switch (which) {
        case MULTIPROCESSORS: return give(value, 48);
        case INTEGRATED: return give(value, setting("STAND_IN_INTEGRATED", 1));
        case MAJOR: return give(value, setting("STAND_IN_ARCH", 121) / 10);
        case MINOR: return give(value, setting("STAND_IN_ARCH", 121) % 10);
        case SHARED_BYTES: return give(value, 99 << 10);
        default: return 1;
    }
}

int cuMemGetInfo_v2(size_t* free, size_t* total) { return *free = size_t(setting("STAND_IN_FREE_MIB", 1)) << 20, give(total, size_t(1) << 50); }
int cuMemAlloc_v2(void** start, size_t bytes) { return give(start, calloc(bytes, 1)); }
int cuMemHostAlloc(void** start, size_t bytes) { return give(start, malloc(bytes)); }
int cuMemFree_v2(void* start) { return free(start), 0; }
int cuMemFreeHost(void* start) { return free(start), 0; }
int cuMemcpyHtoDAsync_v2(void* to, void* from, size_t bytes) { return memcpy(to, from, bytes), 0; }
int cuMemcpyDtoHAsync_v2(void* to, void* from, size_t bytes) { return memcpy(to, from, bytes), 0; }
int cuMemcpyDtoDAsync_v2(void* to, void* from, size_t bytes) { return memcpy(to, from, bytes), 0; }
int cuMemsetD8Async(void* to, unsigned char value, size_t bytes) { return memset(to, value, bytes), 0; }
int cuMemsetD2D8Async(char* to, size_t pitch, unsigned char value, size_t width, size_t height) {
    for (size_t row = 0; row < height; row++) memset(to + row * pitch, value, width);
    return fprintf(stderr, "filled %p with %d\n", to, value), 0;
}

int cuModuleLoadData(void** module) { return *module = module, setting("STAND_IN_LOAD_ERROR", 0); }
int cuModuleGetFunction(void** function, void*, const char* name) {
    return give<void*>(function, strcmp(name, "square") ? (void*)function : &square);
}
int cuFuncGetAttribute(int* value) { return give(value, 0); }
int cuLaunchKernelEx(void*, void* function, unsigned*** params) {
    if (function == &square && !setting("STAND_IN_IDLE", 0))
        for (unsigned thread = 0; thread < 32; thread++) (*params[0])[thread] = thread * thread;
    return 0;
}

GIVES_HANDLE(cuDevicePrimaryCtxRetain) GIVES_HANDLE(cuStreamCreate) GIVES_HANDLE(cuEventCreate)
SUCCEEDS(cuInit) SUCCEEDS(cuCtxSetCurrent) SUCCEEDS(cuStreamSynchronize) SUCCEEDS(cuStreamDestroy_v2)
SUCCEEDS(cuEventRecord) SUCCEEDS(cuEventSynchronize) SUCCEEDS(cuEventDestroy_v2)
SUCCEEDS(cuFuncSetAttribute) SUCCEEDS(cuModuleUnload)
}
