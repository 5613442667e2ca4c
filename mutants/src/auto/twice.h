#ifndef LAB_TWICE
#define LAB_TWICE
#ifdef __CUDACC__
#define LAB_GENERIC template <class T> __host__ __device__
#else
#define LAB_GENERIC template <class T>
#endif
extern "C++" { namespace lab {
template <int N> struct Try : Try<N - 1> {};
template <> struct Try<0> {};
LAB_GENERIC auto twice(T v) -> decltype(double_up(v, Try<6>()), T(v)) { double_up(v, Try<6>()); return v; }
LAB_GENERIC auto double_up(T& v, Try<0>) -> decltype(void(T(2 * float(v)))) { v = T(2 * float(v)); }
LAB_GENERIC auto double_up(T& v, Try<1>) -> decltype(void(v = __hadd(v, v))) { v = __hadd(v, v); }
LAB_GENERIC auto double_up(T& v, Try<2>) -> decltype(void(T(v + v))) { v = T(v + v); }
LAB_GENERIC auto double_up(T& v, Try<3>) -> decltype(void(twice(*v.begin()))) { for (auto&& it : v) it = twice(it); }
LAB_GENERIC auto double_up(T& v, Try<4>) -> decltype(void(v.y)) { v.x = twice(v.x); v.y = twice(v.y); }
LAB_GENERIC auto double_up(T& v, Try<5>) -> decltype(void(v.z)) { double_up(v, Try<4>()); v.z = twice(v.z); }
LAB_GENERIC auto double_up(T& v, Try<6>) -> decltype(void(v.w)) { double_up(v, Try<5>()); v.w = twice(v.w); }
} }
#endif
