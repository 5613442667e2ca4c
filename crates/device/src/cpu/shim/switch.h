// Fibers. The switch is inline so that the compiler saves only live registers, and it is a jump, which unlike a
// return to another stack is predicted. A lane jumps straight to the next lane, and the last to the scheduler.

namespace cpu {

struct Context {
    void* stack;
    void* frame;
    void* resume;
};

inline __attribute__((always_inline, no_sanitize("undefined"))) void switch_context(Context* from, const Context* to) {
#if defined(__x86_64__)
    asm volatile(
        "lea 1f(%%rip), %%rax; mov %%rsp, (%0); mov %%rbp, 8(%0); mov %%rax, 16(%0);"
        "mov (%1), %%rsp; mov 8(%1), %%rbp; jmp *16(%1); 1:"
        : "+D"(from), "+S"(to)
        :
        : "rax", "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "xmm0", "xmm1", "xmm2",
          "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15",
          "cc", "memory");
#elif defined(__aarch64__)
    register Context* x0 asm("x0") = from;
    register const Context* x1 asm("x1") = to;
    asm volatile(
        "adr x16, 1f; mov x17, sp; stp x17, x29, [%0]; str x16, [%0, 16];"
        "ldp x17, x29, [%1]; ldr x16, [%1, 16]; mov sp, x17; br x16; 1:"
        : "+r"(x0), "+r"(x1)
        :
        : "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13", "x14", "x15", "x16", "x17",
          "x18", "x19", "x20", "x21", "x22", "x23", "x24", "x25", "x26", "x27", "x28", "x30", "v0", "v1", "v2", "v3",
          "v4", "v5", "v6", "v7", "v8", "v9", "v10", "v11", "v12", "v13", "v14", "v15", "v16", "v17", "v18", "v19",
          "v20", "v21", "v22", "v23", "v24", "v25", "v26", "v27", "v28", "v29", "v30", "v31", "cc", "memory");
#else
#error "the cpu device runs on x86-64 and aarch64"
#endif
}

}  // namespace cpu
