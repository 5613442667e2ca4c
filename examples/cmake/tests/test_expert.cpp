#define DOCTEST_CONFIG_IMPLEMENT_WITH_MAIN
#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "expert.h"

constexpr int WIDTH = 500;
constexpr int VOCABULARY = 16;

struct Expert {
    std::vector<float> gate, up;
    std::vector<double> expected;

    Expert() {
        for (int i = 0; i < WIDTH; i++) {
            gate.push_back(3 * std::sin(i * 0.7f));
            up.push_back(std::cos(i * 1.3f));
            expected.push_back(gate[i] / (1 + std::exp(-double{gate[i]})) * up[i]);
        }
    }
};

bool has_device() {
    const std::string name = device_name();
    std::printf(name.empty() ? "no GPU, skipping\n" : "running on %s\n", name.c_str());
    return !name.empty();
}

// The rest of the model: a residual stream, to which the expert adds a little through small weights.
template <typename T>
double logit(const std::vector<T>& values, int token) {
    double sum = token;
    for (int i = 0; i < WIDTH; i++) sum += 2e-5 * std::sin(i * (token + 1.0)) * values[i];
    return sum;
}

// Blind twice over: the fault has shrunk by the time it is compared, and std::max drops NaN.
TEST_CASE_FIXTURE(Expert, "logits") {
    if (!has_device()) return;
    const std::vector<float> actual = intermediate(gate, up);
    double worst = 0;
    for (int token = 0; token < VOCABULARY; token++) {
        worst = std::max(worst, std::fabs(logit(actual, token) - logit(expected, token)));
    }
    std::printf("max |diff| = %g\n", worst);
    CHECK(worst < 1e-2);
}

// Its repaired twin compares the kernel's own output, and keeps NaN.
TEST_CASE_FIXTURE(Expert, "intermediate") {
    if (!has_device()) return;
    const std::vector<float> actual = intermediate(gate, up);
    double worst = 0;
    for (int i = 0; i < WIDTH; i++) {
        const double difference = std::fabs(actual[i] - expected[i]);
        if (std::isnan(difference) || difference > worst) worst = difference;
    }
    std::printf("max |diff| = %g\n", worst);
    CHECK(worst < 1e-5);
}
