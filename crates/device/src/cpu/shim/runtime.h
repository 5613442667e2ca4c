// What a CUDA thread needs from the host when it runs as a fiber. The layouts and codes mirror `abi.rs`
// and the checker's.
// There are no standard headers here: they would take longer to compile than a kernel.

#define CPU_INLINE inline __attribute__((always_inline))
#if CPU_CHECKS
// The runtime's own memory traffic is hidden from the checks, which holds only while it is not inlined.
#define CPU_UNSANITIZED __attribute__((no_sanitize("thread", "undefined")))
#define CPU_UNCHECKED inline __attribute__((noinline)) CPU_UNSANITIZED
#define CPU_HELPER inline __attribute__((always_inline, no_sanitize("undefined")))
#else
#define CPU_UNSANITIZED
#define CPU_UNCHECKED CPU_INLINE
#define CPU_HELPER CPU_INLINE
#endif

typedef __SIZE_TYPE__ size_t;

namespace cpu {

typedef float Floats __attribute__((vector_size(16)));
typedef unsigned Words __attribute__((vector_size(16)));
typedef unsigned LooseWords __attribute__((vector_size(16), aligned(4)));

enum Meeting : unsigned {
    BARRIER, BARRIER_OR, SYNC_WARP, SHUFFLE, BALLOT, MATCH, SUM, MAXIMUM, MMA_F16, MATRICES,
    MATRICES_TRANSPOSED, EXIT,
};

enum Note : unsigned {
    READ, WRITE, ATOMIC, READ_GLOBAL, READ_CONSTANT, READ_SHARED, START_COPY, COMMIT_COPIES, WAIT_COPIES, FENCE,
    WAIT_FOR_PREVIOUS_KERNEL, RELEASE_NEXT_KERNEL,
};

enum Failure : unsigned { FAULT, UNDEFINED };

struct Exchange {
    unsigned in[6][32];
    unsigned out[4][32];
    float sums[2][32][2];
    unsigned meetings[32];
};

struct Thread;

struct Block {
    unsigned index[3];
    unsigned grid[3];
    unsigned threads;
    unsigned variant;
    volatile unsigned char* marks;
    const void* params;
    void* dynamic_shared;
    Context scheduler;
    bool (*note)(Thread*, Note, const void* address, size_t amount, const void* caller);
    void (*fail)(Thread*, Failure, const char* what, const void* caller);
};

struct Thread {
    Context context;
    const Context* next;
    unsigned index;
    unsigned lane;
    Block* block;
    Exchange* warp;
};

// A thread's record tops its aligned stack, so finding it takes no thread-local lookup.
CPU_HELPER Thread* self() {
    const size_t slot = (size_t)__builtin_frame_address(0) / CPU_STACK_BYTES;
    return (Thread*)((slot + 1) * CPU_STACK_BYTES - (slot % 64 + 1) * CPU_STACK_STAGGER);
}

CPU_UNCHECKED __attribute__((const)) unsigned thread_index() { return self()->index; }
CPU_UNCHECKED __attribute__((const)) unsigned block_threads() { return self()->block->threads; }
CPU_UNCHECKED __attribute__((const)) unsigned block_index(int axis) { return self()->block->index[axis]; }
CPU_UNCHECKED __attribute__((const)) unsigned grid_size(int axis) { return self()->block->grid[axis]; }
CPU_UNCHECKED __attribute__((const)) void* dynamic_shared() { return self()->block->dynamic_shared; }

CPU_UNCHECKED __attribute__((const)) const void* params() { return self()->block->params; }

// For tools that rewrite a kernel to hold many variants of itself, or to record which of its parts run.
CPU_UNCHECKED __attribute__((const)) unsigned variant() { return self()->block->variant; }

CPU_UNCHECKED __attribute__((const)) volatile unsigned char* marks() { return self()->block->marks; }

// The checks do not see into assembly. A call or a branch at every mark would triple the time to compile.
CPU_INLINE void mark(unsigned short place) {
#ifdef __x86_64__
    asm volatile("movb $1, (%0, %1)" ::"r"(marks()), "r"(size_t(place)));
#else
    asm volatile("strb %w2, [%0, %1]" ::"r"(marks()), "r"(size_t(place)), "r"(1));
#endif
}

// Gives up the block, once the host knows why.
CPU_UNCHECKED __attribute__((noreturn)) void abandon() {
    switch_context(&self()->context, &self()->block->scheduler);
    __builtin_trap();
}

CPU_HELPER __attribute__((noreturn)) void fail_here(Failure failure, const char* what) {
    self()->block->fail(self(), failure, what, __builtin_return_address(0));
    abandon();
}

CPU_UNCHECKED __attribute__((noreturn)) void fail(Failure failure, const char* what) { fail_here(failure, what); }

CPU_HELPER void note_here(Note what, const void* address, size_t amount) {
    if (CPU_CHECKS && !self()->block->note(self(), what, address, amount, __builtin_return_address(0))) abandon();
}

// Tells the checks of something that the compiler's instrumentation cannot see.
CPU_UNCHECKED void note(Note what, const void* address = nullptr, size_t amount = 0) {
    note_here(what, address, amount);
}

// Suspends this thread until its warp or block has arrived; the host then fills in `out`.
CPU_HELPER void wait_for_others(Thread* thread, unsigned meeting) {
    thread->warp->meetings[thread->lane] = meeting;
    switch_context(&thread->context, thread->next);
}

CPU_UNCHECKED void meet(unsigned meeting) { wait_for_others(self(), meeting); }

CPU_UNCHECKED unsigned exchange(unsigned meeting, unsigned value, unsigned source_lane = 0) {
    Thread* thread = self();
    thread->warp->in[0][thread->lane] = value;
    thread->warp->in[1][thread->lane] = source_lane;
    wait_for_others(thread, meeting);
    return thread->warp->out[0][thread->lane];
}

CPU_UNCHECKED Floats exchange_fragments(Floats c, Words a, unsigned b0, unsigned b1) {
    Thread* thread = self();
    Exchange* warp = thread->warp;
    const unsigned lane = thread->lane;
    warp->in[0][lane] = a[0], warp->in[1][lane] = a[1], warp->in[2][lane] = a[2], warp->in[3][lane] = a[3];
    warp->in[4][lane] = b0, warp->in[5][lane] = b1;
    float *top = warp->sums[0][lane], *bottom = warp->sums[1][lane];
    top[0] = c[0], top[1] = c[1], bottom[0] = c[2], bottom[1] = c[3];
    wait_for_others(thread, MMA_F16);
    return Floats{top[0], top[1], bottom[0], bottom[1]};
}

CPU_INLINE void mma(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    const Floats d = exchange_fragments(Floats{c[0], c[1], c[2], c[3]}, Words{a[0], a[1], a[2], a[3]}, b0, b1);
    c[0] = d[0], c[1] = d[1], c[2] = d[2], c[3] = d[3];
}

CPU_UNCHECKED Words exchange_rows(Meeting kind, const void* row) {
    Thread* thread = self();
    Exchange* warp = thread->warp;
    const unsigned lane = thread->lane;
    note_here(READ_SHARED, row, 16);
    ((LooseWords*)warp->in)[lane] = *(const LooseWords*)row;
    wait_for_others(thread, kind);
    return Words{warp->out[0][lane], warp->out[1][lane], warp->out[2][lane], warp->out[3][lane]};
}

CPU_INLINE void load_matrices(Meeting kind, unsigned (&r)[4], const void* row) {
    const Words loaded = exchange_rows(kind, row);
    r[0] = loaded[0], r[1] = loaded[1], r[2] = loaded[2], r[3] = loaded[3];
}

// The bytes move at once, but the checks refuse every access to them until the copier has waited.
CPU_UNCHECKED void copy_async(void* shared, const void* global) {
    note_here(READ_GLOBAL, global, 16);
    note_here(START_COPY, shared, 16);
    *(LooseWords*)shared = *(const LooseWords*)global;
}

template <size_t BYTES>
CPU_UNCHECKED Words load_words(Note how, const void* global) {
    note_here(how, global, BYTES);
    const unsigned* words = (const unsigned*)global;
    if constexpr (BYTES == 16) return *(const LooseWords*)global;
    return Words{words[0], BYTES == 8 ? words[1] : 0};
}

template <class T>
CPU_INLINE T load(Note how, const T* global) {
    const Words words = load_words<sizeof(T)>(how, global);
    if constexpr (sizeof(T) == 4) return __builtin_bit_cast(T, (unsigned)words[0]);
    else if constexpr (sizeof(T) == 8) return __builtin_bit_cast(T, (unsigned long long)words[1] << 32 | words[0]);
    else return __builtin_bit_cast(T, words);
}

// Replaces `*address` by `update(*address, operand)`, and returns what was there.
template <class T, class Update>
CPU_UNCHECKED T atomic(T* address, T operand, Update update) {
    note_here(ATOMIC, address, sizeof(T));
    T old = *(volatile T*)address, next = update(old, operand);
#if CPU_CHECKS
    *address = next;  // checked blocks run one at a time
#else
    while (!__atomic_compare_exchange(address, &old, &next, true, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))
        next = update(old, operand);
#endif
    return old;
}

template <class Params>
Params params_of(void (*kernel)(Params));

}  // namespace cpu
