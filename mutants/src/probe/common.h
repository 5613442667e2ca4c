#ifdef __CUDACC__
#define LAB_PROBE template <class T> __device__
#else
#define LAB_PROBE template <class T>
#endif
