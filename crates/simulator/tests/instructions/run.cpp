// Runs each case of cases.txt on seeded and edge inputs through the driver, and prints a digest of its outputs. It needs
// no CUDA to build, and should print the same on a GPU and under `lab exec`. The GPU must be sm_90 or later.
//
//   c++ -std=c++17 -O1 run.cpp -o run -ldl && ./run cases.txt [PTX_FILE OUTPUTS_FILE]
#include <dlfcn.h>

#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

using std::string;
using std::vector;
typedef uint64_t u64;

constexpr int BLOCK = 128, THREADS = 2048, EDGES = 32;

struct Case {
    string kinds, function, code;
    double relative = 0, absolute = 0;
};

template <class... Arguments>
void call(const char* name, Arguments... arguments) {
    static void* driver = dlopen("libcuda.so.1", RTLD_NOW);
    int status = driver ? ((int (*)(Arguments...))dlsym(driver, name))(arguments...) : -1;
    if (status) fprintf(stderr, "%s: error %d\n", name, status), exit(2);
}

void expand(Case one, vector<Case>& cases) {
    size_t open = one.code.find('('), close = one.code.find(')');
    if (open == string::npos) return cases.push_back(one);
    string before = one.code.substr(0, open), after = one.code.substr(close + 1), choice;
    for (std::istringstream choices(one.code.substr(open + 1, close - open - 1) + "|"); getline(choices, choice, '|');) {
        one.code = before + choice + after;
        expand(one, cases);
    }
}

vector<Case> read_cases(const char* path) {
    vector<Case> cases;
    std::ifstream file(path);
    for (string line; getline(file, line);) {
        std::istringstream words(line);
        Case one;
        if (!(words >> one.kinds >> std::ws) || line[0] == '#') continue;
        if (words.peek() == '~') words.ignore() >> one.function >> one.relative >> one.absolute >> std::ws;
        getline(words, one.code);
        expand(one, cases);
    }
    return cases;
}

const char* const BEFORE = R"((.param .u64 inputs, .param .u64 outputs) {
.reg .b16 %a16, %b16, %c16, %d16, %x16; .reg .pred %in, %p, %q;
.reg .b32 %a32, %b32, %c32, %d32, %x32, %r<16>, %o<8>, %near, %tile, %t, %u;
.reg .b64 %a64, %b64, %c64, %d64, %x64, %own, %from; .shared .align 128 .b8 memory[4096];
mov.u32 %t, %tid.x; mov.u32 %u, memory; mad.lo.u32 %near, %t, 32, %u; and.b32 %tile, %t, -32; mad.lo.u32 %tile, %tile, 32, %u;
mov.u32 %u, %ctaid.x; mad.lo.u32 %t, %u, 128, %t;
ld.param.u64 %from, [inputs]; mad.wide.u32 %from, %t, 64, %from; ld.param.u64 %own, [outputs]; mad.wide.u32 %own, %t, 32, %own;
ld.global.v4.b32 {%r0, %r1, %r2, %r3}, [%from]; ld.global.v4.b32 {%r4, %r5, %r6, %r7}, [%from+16];
ld.global.v4.b32 {%r8, %r9, %r10, %r11}, [%from+32]; ld.global.v4.b32 {%r12, %r13, %r14, %r15}, [%from+48];
st.global.v4.b32 [%own], {%r0, %r1, %r2, %r3}; st.global.v4.b32 [%own+16], {%r4, %r5, %r6, %r7};
st.shared.v4.b32 [%near], {%r0, %r1, %r2, %r3}; st.shared.v4.b32 [%near+16], {%r4, %r5, %r6, %r7}; bar.sync 0;
mov.b64 %a64, {%r0, %r1}; mov.b64 %b64, {%r2, %r3}; mov.b64 %c64, {%r4, %r5}; mov.b64 %d64, {%r6, %r7};
mov.b32 %a32, %r0; mov.b32 %b32, %r2; mov.b32 %c32, %r4; mov.b32 %d32, %r6;
cvt.u16.u32 %a16, %r0; cvt.u16.u32 %b16, %r2; cvt.u16.u32 %c16, %r4; cvt.u16.u32 %d16, %r6;
and.b32 %u, %r8, 1; setp.ne.u32 %in, %u, 0; setp.ne.u32 %p, %u, %u; setp.ne.u32 %q, %u, %u;
mov.b16 %x16, 0; mov.b32 %x32, 0; mov.b64 %x64, 0;
mov.b32 %o0, 0; mov.b32 %o1, 0; mov.b32 %o2, 0; mov.b32 %o3, 0; mov.b32 %o4, 0; mov.b32 %o5, 0; mov.b32 %o6, 0; mov.b32 %o7, 0;
)";
const char* const AFTER = R"(;
mov.b64 {%t, %u}, %x64; xor.b32 %o0, %o0, %t; xor.b32 %o1, %o1, %u; xor.b32 %o0, %o0, %x32;
cvt.u32.u16 %t, %x16; xor.b32 %o0, %o0, %t; selp.b32 %o6, 1, %o6, %p; selp.b32 %o7, 1, %o7, %q;
st.global.v4.b32 [%own], {%o0, %o1, %o2, %o3}; st.global.v4.b32 [%own+16], {%o4, %o5, %o6, %o7}; }
)";

u64 mix(u64 x) {
    x = (x + 0x9e3779b97f4a7c15) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 29) * 0x94d049bb133111eb;
    return x ^ x >> 32;
}

struct Format {
    int exponent, mantissa;
    int bits() const { return 1 + exponent + mantissa; }
    int bias() const { return (1 << (exponent - 1)) - 1; }
    double decode(u64 x) const {
        int e = x >> mantissa & ((1 << exponent) - 1);
        u64 m = x & ((1ull << mantissa) - 1);
        double size = e == 2 * bias() + 1 ? (m ? NAN : INFINITY) : ldexp(m + (u64(e > 0) << mantissa), std::max(e, 1) - bias() - mantissa);
        return x >> (bits() - 1) & 1 ? -size : size;
    }
};

Format format_of(char kind) {
    const Format formats[] = {{8, 23}, {11, 52}, {5, 10}, {8, 7}, {4, 3}, {5, 2}};
    return formats[string("fdhbeg").find(tolower(kind))];
}

// An edge, if `edge` is not negative; otherwise any bits, a moderate number, or a moderate one with few bits, for ties.
u64 real(Format format, int edge, u64 seed) {
    const u64 unit = 1ull << format.mantissa, one = format.bias() * unit, top = 2 * one + unit, sign = 1ull << (format.bits() - 1);
    const u64 edges[] = {0, 1, unit - 1, unit, one - unit, one - 1, one, one + 1, one + unit / 2, one + unit + unit / 4,
                         one + 15 * unit, one + 31 * unit, top - 1, top, top + 1, top + unit / 2};
    if (edge >= 0) return (edges[edge / 2] & (sign - 1)) | edge % 2 * sign;
    const u64 bits = mix(seed), range = std::min(2 * format.bias(), seed % 8 < 6 ? 12 : 70);
    const u64 moderate = (bits & (sign | (unit - 1))) | (one + (mix(~seed) % range - range / 2) * unit);
    return seed % 4 == 0 ? bits & (sign | (sign - 1)) : seed % 4 == 1 ? moderate & ~0ull << mix(seed + 1) % format.mantissa : moderate;
}

u64 integer(int bits, int edge, u64 seed) {
    const u64 half = 1ull << (bits - 1);
    const u64 edges[] = {0, 1, 2, 3, 7, 31, 127, 128, 255, 256, 32767, 65535, 1 << 23, (1 << 24) + 1, half - 2, half - 1};
    const u64 value = edge >= 0 ? edges[edge / 2] ^ -u64(edge % 2) : u64(int64_t(mix(seed)) >> (seed % 2 ? 0 : mix(~seed) % 64));
    return value & (half | (half - 1));
}

u64 whole(Format format, u64 seed) {
    const u64 unit = 1ull << format.mantissa, one = format.bias() * unit, sizes[] = {one, one + unit, one + unit + unit / 2};
    return sizes[seed % 3] | (seed >> 8 & 1) << (format.bits() - 1);
}

u64 input(char kind, int edge, u64 seed) {
    if (kind == 's') return edge >= 0 ? edge * 9 / 4 : seed % 8 ? mix(seed) % 70 : mix(seed) % 600;
    const int bits = kind == 'l' ? 64 : kind == 'i' ? 32 : kind == 'w' ? 16 : format_of(kind).bits();
    u64 value = 0;
    for (int at = 0; at < 64; at += bits, seed = mix(seed), edge = -1)
        value |= (strchr("liw", kind) ? integer(bits, edge, seed) : isupper(kind) ? whole(format_of(kind), seed) : real(format_of(kind), edge, seed)) << at;
    return value;
}

// Whether an approximation is within its bound, where the manual gives one.
bool is_near(const Case& one, double a, double b, double got) {
    const string& f = one.function;
    const double least = one.kinds == "d" ? 0x1p-1022 : 0x1p-126;
    if (one.code.find("ftz") != string::npos) a = fabs(a) < least ? a * 0 : a, b = fabs(b) < least ? b * 0 : b;
    if (((f == "sin" || f == "cos") && fabs(a) > 2 * M_PI) || (f == "div" && !(fabs(b) >= 0x1p-126 && fabs(b) <= 0x1p126))) return true;
    // These look at the upper word alone, in which a NaN can be an infinity.
    if (one.kinds == "d" && std::isnan(a)) return true;
    const double want = f == "rcp" ? 1 / a : f == "sqrt" ? sqrt(a) : f == "rsqrt" ? 1 / sqrt(a) : f == "ex2" ? exp2(a) : f == "lg2" ? log2(a)
                      : f == "sin" ? sin(a) : f == "cos" ? cos(a) : f == "tanh" ? tanh(a) : a / b;
    const double largest = ldexp(1.99, format_of(one.kinds[0]).bias());
    if (std::isnan(want) || std::isinf(got)) return std::isnan(want) ? std::isnan(got) : fabs(want) > largest && got * want > 0;
    return fabs(got - want) <= std::max(fabs(want) * exp2(one.relative), exp2(one.absolute)) && std::isfinite(want);
}

int main(int count, char** arguments) {
    const vector<Case> cases = read_cases(arguments[1]);
    string ptx = ".version 8.4\n.target sm_90\n.address_size 64\n";
    for (size_t i = 0; i < cases.size(); i++) ptx += ".visible .entry case" + std::to_string(i) + BEFORE + cases[i].code + AFTER;
    std::ofstream dump;
    if (count > 3) std::ofstream(arguments[2]) << ptx, dump.open(arguments[3]);

    void *context, *module, *kernel;
    u64 device_inputs, device_outputs;
    vector<u64> inputs(THREADS * 8), outputs(THREADS * 4);
    call("cuInit", 0);
    call("cuDevicePrimaryCtxRetain", &context, 0);
    call("cuCtxSetCurrent", context);
    call("cuModuleLoadData", &module, ptx.c_str());
    call("cuMemAlloc_v2", &device_inputs, 8 * inputs.size());
    call("cuMemAlloc_v2", &device_outputs, 8 * outputs.size());
    for (size_t i = 0; i < cases.size(); i++) {
        const Case& one = cases[i];
        for (size_t at = 0; at < inputs.size() && (i == 0 || one.kinds != cases[i - 1].kinds); at++) {
            // The first threads have every pair of edges, and some edge after them.
            const int thread = at / 8, operand = at % 8, edges[] = {thread % EDGES, thread / EDGES, int(mix(at) % EDGES)};
            const int edge = thread < EDGES * EDGES && operand < 4 ? edges[std::min(operand, 2)] : -1;
            inputs[at] = input(one.kinds[std::min<size_t>(operand, one.kinds.size() - 1)], edge, mix(at));
        }
        void* parameters[] = {&device_inputs, &device_outputs};
        call("cuMemcpyHtoD_v2", device_inputs, inputs.data(), 8 * inputs.size());
        call("cuModuleGetFunction", &kernel, module, ("case" + std::to_string(i)).c_str());
        call("cuLaunchKernel", kernel, THREADS / BLOCK, 1, 1, BLOCK, 1, 1, 0, nullptr, parameters, nullptr);
        call("cuMemcpyDtoH_v2", outputs.data(), device_outputs, 8 * outputs.size());
        // The payload of an f64 NaN is not defined.
        const bool gives_f64 = one.code.find("f64 %x64") != string::npos || one.code.find("cvt.f64") == 0 || one.code.find(".ftz.f64.") != string::npos || one.code.find("add.f64") != string::npos;
        const bool gives_integer = one.code.find("64.f64") != string::npos && one.code.find("f64.f64") == string::npos;
        u64 digest = 0;
        int far = 0;
        for (int thread = 0; thread < THREADS; thread++) {
            u64* own = &outputs[4 * thread];
            if (gives_f64 && !gives_integer && std::isnan(format_of('d').decode(own[0]))) own[0] = ~0ull;
            for (int word = 0; word < 4; word++) digest = mix(digest ^ own[word]);
            if (one.function.empty()) continue;
            const Format format = format_of(one.kinds[0]);
            for (int at = 0; at <= (one.code.find("x2 ") == string::npos ? 0 : 16); at += 16)
                far += !is_near(one, format.decode(inputs[8 * thread] >> at), format.decode(inputs[8 * thread + 1]), format.decode(own[0] >> at));
        }
        if (one.function.empty()) printf("%08x %s\n", unsigned(digest), one.code.c_str());
        else printf("%4d far %s\n", far, one.code.c_str());
        dump.write((char*)outputs.data(), 8 * outputs.size());
    }
}
