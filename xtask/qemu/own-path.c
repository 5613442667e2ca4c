// The lab starts its workers by running itself, which an x86 kernel cannot do without a system-wide binfmt
// handler. Preloaded under qemu, this gives the wrapper script as the program's own path.
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// The compiler that the lab starts is an x86 program, and cannot load this.
__attribute__((constructor)) static void keep_from_children(void) { unsetenv("LD_PRELOAD"); }

ssize_t readlink(const char* path, char* target, size_t size) {
    const char* own = getenv("OWN_PATH");
    if (!own || strcmp(path, "/proc/self/exe") != 0) return readlinkat(AT_FDCWD, path, target, size);
    size_t length = strnlen(own, size);
    memcpy(target, own, length);
    return length;
}
