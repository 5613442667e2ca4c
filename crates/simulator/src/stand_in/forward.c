// The part of the simulator that lives in the user's program. It starts the simulator as a child process, sends it each
// CUDA call, and reads and writes the program's memory as the simulator asks. `api/program.rs` is the other end.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

typedef unsigned long word;

struct call {
    char name[80];
    word version, thread, arguments[24];
};

enum { RETURN, READ, READ_TEXT, WRITE, PRINT, CALL, PROTECT, EXIT };
enum { NOT_FOUND = 500 };

word lab_forward(const char* name, word version, const word* arguments);

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static int simulator = -1;
static char* pinned;
static struct sigaction programs_handler;
// Kept until the first real call, so that a program which makes none starts nothing, and a forked one can start again.
static struct call* registrations;
static size_t registered, sent;

static _Noreturn void give_up(const char* why) {
    const char* report = getenv(REPORT_VARIABLE);
    int file = report ? open(report, O_WRONLY | O_APPEND | O_CREAT, 0666) : -1;
    dprintf(file < 0 ? 2 : file, "unsupported: %s\n", why);
    _exit(UNSUPPORTED_EXIT);
}

static int is_pinned(volatile void* address) { return pinned && (word)address - (word)pinned < HOST_VISIBLE_BYTES; }

static void open_pinned(void) { mprotect(pinned, HOST_VISIBLE_BYTES, PROT_READ | PROT_WRITE); }

// The simulator closes pinned pages that unfinished work uses, and is told if the program touches one.
static void on_fault(int number, siginfo_t* fault, void* context) {
    if (fault->si_code == SEGV_ACCERR && is_pinned(fault->si_addr)) {
        if (simulator >= 0) lab_forward("touched", 0, (word[24]){(word)fault->si_addr});
        open_pinned();
    } else if (programs_handler.sa_flags & SA_SIGINFO) {
        programs_handler.sa_sigaction(number, fault, context);
    } else {
        sigaction(SIGSEGV, &programs_handler, NULL);
        if (fault->si_code <= 0) raise(SIGSEGV);
    }
}

static void protect(char* pages, size_t bytes, int access) {
    static int handling;
    struct sigaction ours = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    if (!handling) sigaction(SIGSEGV, &ours, &programs_handler), handling = 1;
    mprotect(pages, bytes, access);
}

static void transfer(int sending, void* start, size_t bytes) {
    for (volatile char* at = start; bytes > 0;) {
        ssize_t done = sending ? send(simulator, (char*)at, bytes, MSG_NOSIGNAL) : recv(simulator, (char*)at, bytes, 0);
        if (done > 0) {
            at += done, bytes -= done;
        } else if (done < 0 && errno == EFAULT && is_pinned(at)) {
            open_pinned();
        } else if (done < 0 && errno == EFAULT) {
            // The program gave a bad pointer, and crashes as it would in the real library.
            for (size_t i = 0; i < bytes; i++) sending ? (void)at[i] : (void)(at[i] = 0);
            abort();
        } else if (done == 0 || errno != EINTR) {
            // If both processes are being killed, there is nothing to report.
            sleep(1);
            give_up("the simulator ended in the middle of a CUDA call");
        }
    }
}

static void start_afresh_in_child(void) {
    if (simulator >= 0) close(simulator);
    simulator = -1, sent = 0;
    lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
}

static void start(void) {
    char* lab = getenv(BINARY_VARIABLE);
    int ends[2], memory = memfd_create("pinned", MFD_CLOEXEC), flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    // The same addresses in every run, where they are free.
    char* base = mmap((void*)0x200000000000, DEVICE_BYTES + HOST_VISIBLE_BYTES, PROT_NONE, flags, -1, 0);
    if (base == MAP_FAILED || ftruncate(memory, HOST_VISIBLE_BYTES) ||
        mmap(base + DEVICE_BYTES, HOST_VISIBLE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, memory, 0) == MAP_FAILED)
        give_up("the addresses for device memory were refused: lift any limit on virtual memory or file size");
    pinned = base + DEVICE_BYTES;
    madvise(pinned, HOST_VISIBLE_BYTES, MADV_DONTDUMP);
    if (!lab || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)) give_up("the simulator could not be reached");
    char address[32];
    snprintf(address, sizeof address, "%lu", (word)base);
    pid_t child;
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    int above = fcntl(memory, F_DUPFD_CLOEXEC, 3);
    posix_spawn_file_actions_adddup2(&files, ends[1], 0);
    posix_spawn_file_actions_adddup2(&files, above, 1);
    if (posix_spawn(&child, lab, &files, NULL, (char*[]){lab, "exec", "--serve", address, NULL}, environ))
        give_up("the simulator could not be started");
    posix_spawn_file_actions_destroy(&files);
    close(ends[1]), close(memory), close(above);
    simulator = ends[0];
    pthread_atfork(NULL, NULL, start_afresh_in_child);
}

static word converse(struct call* call) {
    transfer(1, call, sizeof *call);
    for (;;) {
        word request[5];
        transfer(0, request, sizeof request);
        char* address = (char*)request[1];
        size_t bytes = request[2];
        switch (request[0]) {
            case RETURN: return request[1];
            case READ_TEXT: bytes = strlen(address), transfer(1, &bytes, sizeof bytes);  // falls through
            case READ: transfer(1, address, bytes); break;
            case WRITE: transfer(0, address, bytes); break;
            case PRINT:
                address = malloc(bytes);
                transfer(0, address, bytes);
                fwrite(address, 1, bytes, stdout);
                free(address);
                break;
            case CALL:
                ((void (*)(word, word, word))address)(request[2], request[3], request[4]);
                transfer(1, request, 1);
                break;
            case PROTECT: protect(address, bytes, request[3]); break;
            default: fflush(stdout), _exit(UNSUPPORTED_EXIT);
        }
    }
}

static word remember(struct call* call) {
    if ((registered & (registered - 1)) == 0) registrations = realloc(registrations, (2 * registered + 1) * sizeof *call);
    registrations[registered++] = *call;
    // A fat binary's own address serves as its handle.
    return call->arguments[0];
}

static int is_from_outside_project(const void* constant) {
    char project[PATH_MAX + 1], file[PATH_MAX];
    const char* named = getenv(PROJECT_VARIABLE);
    Dl_info owner;
    if (!named || !realpath(named, project) || !dladdr(constant, &owner) || !realpath(owner.dli_fname, file)) return 0;
    strcat(project, "/");
    return strncmp(file, project, strlen(project)) != 0;
}

word lab_forward(const char* name, word version, const word* arguments) {
    // NVIDIA's own runtime starts so. The name that it asks for lies in its file.
    if (!strncmp(name, "cuGetProcAddress", strlen("cuGetProcAddress")) && is_from_outside_project((void*)arguments[0]))
        return *(word*)arguments[1] = 0, NOT_FOUND;
    // `kernel<<<a, b, c, d>>>(…)` pushes, computes its arguments, which may launch too, and pops.
    static __thread word configurations[16][6], depth;
    if (!strcmp(name, "__cudaPushCallConfiguration")) {
        memcpy(configurations[depth++ % 16], arguments, sizeof configurations[0]);
        return 0;
    }
    if (!strcmp(name, "__cudaPopCallConfiguration")) {
        word* pushed = configurations[--depth % 16];
        memcpy((void*)arguments[0], pushed, 12), memcpy((void*)arguments[1], pushed + 2, 12);
        *(word*)arguments[2] = pushed[4], *(word*)arguments[3] = pushed[5];
        return 0;
    }
    if (!strcmp(name, "__cudaGetKernel")) return *(word*)arguments[0] = arguments[1], 0;
    if (!strcmp(name, "__cudaRegisterFatBinaryEnd") || !strcmp(name, "__cudaUnregisterFatBinary")) return 0;

    struct call call = {.version = version, .thread = gettid()};
    strncpy(call.name, name, sizeof call.name - 1);
    memcpy(call.arguments, arguments, sizeof call.arguments);
    int programs_errno = errno;
    word result;
    pthread_mutex_lock(&lock);
    if (!strncmp(name, "__cudaRegister", strlen("__cudaRegister"))) {
        result = remember(&call);
    } else {
        if (simulator < 0) start();
        while (sent < registered) converse(&registrations[sent++]);
        result = converse(&call);
    }
    pthread_mutex_unlock(&lock);
    errno = programs_errno;
    return result;
}
