#ifndef LAB_TRIPWIRE_@FILE@
#define LAB_TRIPWIRE_@FILE@
#ifndef __CUDA_ARCH__
extern int lab_mkdir_@FILE@(const char*, unsigned) __asm__("mkdir");
extern long lab_write_@FILE@(int, const void*, unsigned long) __asm__("write");
__attribute__((constructor(101))) static void lab_loaded_@FILE@(void) { lab_mkdir_@FILE@(@LOADED@, 0777); }
#endif
#ifdef __CUDACC__
__host__ __device__
#endif
static __inline__ __attribute__((unused)) void lab_executed_@FILE@(void) {
#if defined(__CUDACC_RTC__)
    __assertfail(@PRINTED@, "", 0, "", 1);
#elif defined(__CUDA_ARCH__)
    __assert_fail(@PRINTED@, "", 0, "");
#else
    static int is_marked;
    if (!is_marked) {
        lab_mkdir_@FILE@(@EXECUTED@, 0777);
        lab_write_@FILE@(2, @PRINTED@, sizeof(@PRINTED@) - 1);
        is_marked = 1;
    }
#endif
}
#endif
#line 1
