// What the switches of a source with many variants call. It exists only in scratch copies, on the cpu device.
//
// Variant 0 is the real kernel, whose marks are read. It marks `id` wherever variant `id` might have computed something else, and
// REACHED + id where the site ran and the two were seen to agree.
#pragma once
#ifdef __clang__
#pragma clang diagnostic ignored "-Wc++11-narrowing"
#endif

#define LAB_OPERATOR(token) [](auto a, auto b) -> decltype(a token b) { return a token b; }

namespace lab {

constexpr unsigned REACHED = 0x8000;

CPU_INLINE bool on(unsigned id) {
    cpu::mark(id);
    return __builtin_expect(cpu::variant() == id, 0);
}

template <class T> CPU_INLINE T choose(unsigned id, T real, T changed) {
    cpu::mark(id + REACHED * (real == changed));
    return cpu::variant() == id ? changed : real;
}

// A change that does not compile is not switched on, and its own build then says so.
template <class Change, class... Operands> constexpr auto compiles(int) -> decltype((*(Change*)0)((*(Operands*)0)...), true) { return true; }
template <class...> constexpr bool compiles(long) { return false; }

template <class Real, class Change, class A, class B> CPU_INLINE auto compute(unsigned id, Real real, Change change, A a, B b) {
    const bool is_on = on(id);
    if constexpr (compiles<Change, A, B>(0))
        if (is_on) return decltype(real(a, b))(change(a, b));
    return real(a, b);
}

template <class Real, class Change, class A, class B> CPU_INLINE bool compare(unsigned id, Real real, Change change, A a, B b) {
    return choose<bool>(id, real(a, b), change(a, b));
}

template <bool ALWAYS, class T> CPU_INLINE bool forced(unsigned id, T condition) { return choose<bool>(id, condition, ALWAYS); }

template <class T> CPU_INLINE auto doubled(unsigned id, T value) {
    const int factor = on(id) ? 2 : 1;
    auto times = LAB_OPERATOR(*);
    if constexpr (compiles<decltype(times), int, T>(0))
        return factor * value;
    else
        return value;
}

template <class Narrow, class Wide> CPU_INLINE Wide cut_to(unsigned id, Wide value) { return choose<Wide>(id, value, Narrow(value)); }

template <int MASK, class T> CPU_INLINE T masked(unsigned id, T value) {
    auto both = LAB_OPERATOR(&);
    if constexpr (compiles<decltype(both), T, int>(0))
        return choose<T>(id, value, value & MASK);
    else
        return on(id), value;
}

template <int MOST, class T> CPU_INLINE T capped(unsigned id, T value) { return choose<T>(id, value, value < MOST ? value : MOST); }

CPU_INLINE float cut_to_bf16(unsigned id, float value) {
    const unsigned bits = __float_as_uint(value);
    return __uint_as_float(choose(id, bits, bits & 0xffff0000u));
}

}  // namespace lab
