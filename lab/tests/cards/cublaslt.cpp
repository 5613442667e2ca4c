// A stand-in for cuBLASLt, which multiplies nothing and says when it is asked to.
#include <cstdio>
#include <cstdlib>

#define SUCCEEDS(name) \
    int cublasLt##name() { return 0; }
#define OBJECT(name) SUCCEEDS(name##Create) SUCCEEDS(name##SetAttribute) SUCCEEDS(name##Destroy)

extern "C" {
SUCCEEDS(Create) SUCCEEDS(Destroy) OBJECT(MatmulDesc) OBJECT(MatrixLayout) OBJECT(MatmulPreference)

int cublasLtMatmulAlgoGetHeuristic(void*, void*, void*, void*, void*, void*, void*, int, void*, int* found) {
    *found = std::getenv("STAND_IN_NO_ALGORITHM") ? 0 : 1;
    return 0;
}

int cublasLtMatmul(void*, void*, void*, void*, void*, void*, void*, void*, void*, void*, void* output) {
    std::fprintf(stderr, "cuBLASLt multiplies into %p\n", output);
    return 0;
}
}
