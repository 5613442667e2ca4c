// Stands in for the runtimes of ThreadSanitizer and UBSan: the compiler's instrumentation reports to the host.

#define CPU_CALLBACK extern "C" __attribute__((noinline)) CPU_UNSANITIZED

namespace cpu {

CPU_HELPER void access(Note what, const void* address, size_t bytes) {
    const bool on_own_stack = ((size_t)address ^ (size_t)__builtin_frame_address(0)) < CPU_STACK_BYTES;
    if (!on_own_stack) note_here(what, address, bytes);
}

}  // namespace cpu

#define CPU_ACCESSES(prefix, bytes)                                                                  \
    CPU_CALLBACK void prefix##read##bytes(void* address) { cpu::access(cpu::READ, address, bytes); } \
    CPU_CALLBACK void prefix##write##bytes(void* address) { cpu::access(cpu::WRITE, address, bytes); }
CPU_ACCESSES(__tsan_, 1)
CPU_ACCESSES(__tsan_, 2)
CPU_ACCESSES(__tsan_, 4)
CPU_ACCESSES(__tsan_, 8)
CPU_ACCESSES(__tsan_, 16)
CPU_CALLBACK void __tsan_read_range(void* address, long bytes) { cpu::access(cpu::READ, address, bytes); }
CPU_CALLBACK void __tsan_write_range(void* address, long bytes) { cpu::access(cpu::WRITE, address, bytes); }
CPU_CALLBACK void __tsan_init() {}

#ifdef __clang__
CPU_ACCESSES(__tsan_unaligned_, 2)
CPU_ACCESSES(__tsan_unaligned_, 4)
CPU_ACCESSES(__tsan_unaligned_, 8)
CPU_ACCESSES(__tsan_unaligned_, 16)

// Clang copies and clears structs through these, and the linker's `--wrap` sends older versions here too.
#define CPU_BULK(prefix)                                                                        \
    CPU_CALLBACK void* prefix##memmove(void* to, const void* from, size_t bytes) {              \
        cpu::access(cpu::READ, from, bytes);                                                    \
        cpu::access(cpu::WRITE, to, bytes);                                                     \
        return __real_memmove(to, from, bytes);                                                 \
    }                                                                                           \
    CPU_CALLBACK void* prefix##memcpy(void*, const void*, size_t) __attribute__((alias(#prefix "memmove"))); \
    CPU_CALLBACK void* prefix##memset(void* to, int byte, size_t bytes) {                       \
        cpu::access(cpu::WRITE, to, bytes);                                                     \
        return __real_memset(to, byte, bytes);                                                  \
    }
extern "C" void* __real_memmove(void*, const void*, size_t);
extern "C" void* __real_memset(void*, int, size_t);
CPU_BULK(__tsan_)
CPU_BULK(__wrap_)
#endif

// The assembler name keeps these apart from the compiler's own declarations, whose arguments we do not need.
#define CPU_FINDING(handler, failure, what)                      \
    CPU_CALLBACK void cpu_##handler() asm("__ubsan_handle_" #handler); \
    CPU_CALLBACK void cpu_##handler() { cpu::fail_here(cpu::failure, what); }
CPU_FINDING(type_mismatch_v1_abort, FAULT, "used a misaligned address, or one past the end of an array")
CPU_FINDING(out_of_bounds_abort, FAULT, "indexed an array out of bounds")
CPU_FINDING(shift_out_of_bounds_abort, UNDEFINED, "shifted by a negative count, or by the type's width or more")
CPU_FINDING(add_overflow_abort, UNDEFINED, "overflowed a signed addition")
CPU_FINDING(sub_overflow_abort, UNDEFINED, "overflowed a signed subtraction")
CPU_FINDING(mul_overflow_abort, UNDEFINED, "overflowed a signed multiplication")
CPU_FINDING(negate_overflow_abort, UNDEFINED, "overflowed a signed negation")
CPU_FINDING(divrem_overflow_abort, UNDEFINED, "divided an integer by zero, or overflowed the division")
CPU_FINDING(float_cast_overflow_abort, UNDEFINED, "converted a float to an integer that cannot hold it")
CPU_FINDING(missing_return, UNDEFINED, "left a function without returning a value")
