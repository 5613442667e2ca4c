extern "C++" { namespace lab_probe {
template <int N> struct Prefer : Prefer<N - 1> {};
template <> struct Prefer<0> {};
LAB_PROBE T twice(T v) { scale(v, Prefer<4>()); return v; }
LAB_PROBE auto scale(T& v, Prefer<0>) -> decltype(void(__hadd(v, v))) { v = __hadd(v, v); }
LAB_PROBE auto scale(T& v, Prefer<1>) -> decltype(void(T(v + v))) { v = T(v + v); }
LAB_PROBE auto scale(T& v, Prefer<2>) -> decltype(void(v.y)) { v.x = twice(v.x); v.y = twice(v.y); }
LAB_PROBE auto scale(T& v, Prefer<3>) -> decltype(void(v.z)) { scale(v, Prefer<2>()); v.z = twice(v.z); }
LAB_PROBE auto scale(T& v, Prefer<4>) -> decltype(void(v.w)) { scale(v, Prefer<3>()); v.w = twice(v.w); }
} }
