#include <cstdio>

#include "model.h"

// The fused pass was written and tested, and nobody changed this line.
int main() { std::printf("%g\n", forward({1, 2, 3}, 0.5f).back()); }
