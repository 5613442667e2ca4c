#define DOCTEST_CONFIG_IMPLEMENT_WITH_MAIN
#include <doctest/doctest.h>

#include <cmath>

#include "model.h"

static std::vector<float> input() {
    std::vector<float> x;
    for (int i = 0; i < 70; i++) x.push_back(3 * std::cos(i * 0.7f));
    return x;
}

TEST_CASE("fused values") {
    const std::vector<float> x = input(), y = forward_fused(x, 0.5f);
    for (size_t i = 0; i < x.size(); i++) REQUIRE(y[i] == doctest::Approx(0.5 * x[i] / (1 + std::exp(-0.5 * x[i]))));
    CHECK(is_finite(y));
}

TEST_CASE("fused shape") { CHECK(forward_fused(input(), 0.5f).size() == input().size()); }
