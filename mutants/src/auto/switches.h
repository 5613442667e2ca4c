// What the switches of mutant schemata call. LAB_INLINE, lab_variant and lab_mark are defined before it.
//
// Variant 0 is the real code, whose marks are read. It marks `id` wherever variant `id` might have computed something else, and
// REACHED + id where the site ran and the two were seen to agree.
#ifndef LAB_VARIANTS
#define LAB_VARIANTS
#ifdef __clang__
#pragma clang diagnostic ignored "-Wc++11-narrowing"
#endif

extern "C++" { namespace lab {

constexpr unsigned REACHED = 0x8000;

#define LAB_OPERATOR(Name, token) \
    struct Name { template <class A, class B> LAB_INLINE auto of(A& a, B& b) -> decltype(a token b) { return a token b; } };
LAB_OPERATOR(Add, +) LAB_OPERATOR(Subtract, -) LAB_OPERATOR(Multiply, *) LAB_OPERATOR(Divide, /) LAB_OPERATOR(Remainder, %)
LAB_OPERATOR(And, &) LAB_OPERATOR(Or, |) LAB_OPERATOR(Xor, ^) LAB_OPERATOR(Left, <<) LAB_OPERATOR(Right, >>)
LAB_OPERATOR(Less, <) LAB_OPERATOR(AtMost, <=) LAB_OPERATOR(Greater, >) LAB_OPERATOR(AtLeast, >=)
LAB_OPERATOR(Equal, ==) LAB_OPERATOR(Unequal, !=)
struct Twice { template <class A> LAB_INLINE auto of(A& a, A&) -> decltype(twice(a)) { return twice(a); } };

LAB_INLINE bool on(unsigned id) {
    lab_mark(id);
    return __builtin_expect(lab_variant() == id, 0);
}

template <class T> LAB_INLINE T choose(unsigned id, T real, T changed) {
    lab_mark(id + REACHED * (real == changed));
    return lab_variant() == id ? changed : real;
}

// A change that does not compile is not switched on, and its own build then says so.
template <class Result, class Change, class A, class B, class = void> constexpr bool COMPILES = false;
template <class Result, class Change, class A, class B>
constexpr bool COMPILES<Result, Change, A, B, decltype(void(static_cast<Result>(Change::of(*(A*)0, *(B*)0))))> = true;

template <class Real, class Change, class A, class B> LAB_INLINE auto compute(unsigned id, A a, B b) {
    using Result = decltype(Real::of(a, b));
    const bool is_on = on(id);
    if constexpr (COMPILES<Result, Change, A, B>)
        if (is_on) return static_cast<Result>(Change::of(a, b));
    return Real::of(a, b);
}

template <class Real, class Change, class A, class B> LAB_INLINE bool compare(unsigned id, A a, B b) {
    return choose<bool>(id, Real::of(a, b), Change::of(a, b));
}

template <bool ALWAYS, class T> LAB_INLINE bool forced(unsigned id, T condition) { return choose<bool>(id, condition, ALWAYS); }

template <class T> LAB_INLINE auto doubled(unsigned id, T value) {
    const int factor = on(id) ? 2 : 1;
    if constexpr (COMPILES<void, Multiply, int, T>)
        return factor * value;
    else
        return value;
}

template <class T> LAB_INLINE T twice_if(unsigned id, T value) {
    const bool is_on = on(id);
    if constexpr (COMPILES<void, Twice, T, T>)
        if (is_on) return twice(value);
    return value;
}

template <class Narrow, class Wide> LAB_INLINE Wide cut_to(unsigned id, Wide value) { return choose<Wide>(id, value, Narrow(value)); }

template <int MASK, class T> LAB_INLINE T masked(unsigned id, T value) {
    if constexpr (COMPILES<T, And, T, int>)
        return choose<T>(id, value, value & MASK);
    else
        return on(id), value;
}

template <int MOST, class T> LAB_INLINE T capped(unsigned id, T value) { return choose<T>(id, value, value < MOST ? value : MOST); }

LAB_INLINE float cut_to_bf16(unsigned id, float value) {
    union { float value; unsigned bits; } cut{value};
    cut.bits = choose(id, cut.bits, cut.bits & 0xffff0000u);
    return cut.value;
}

} }
#endif
