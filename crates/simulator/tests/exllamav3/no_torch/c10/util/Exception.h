// All of torch that exllamav3's kernel headers need.
#pragma once
#include <cstdlib>

#define TORCH_CHECK(condition, ...) ((condition) ? void() : std::abort())
