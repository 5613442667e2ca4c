// Launches the kernel `k` of a PTX file as two blocks of 64 threads, on a fresh buffer of 128 words, and prints their sum.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

template <class... Arguments>
void call(const char* name, Arguments... arguments) {
    static void* driver = dlopen("libcuda.so.1", RTLD_NOW);
    int status = ((int (*)(Arguments...))dlsym(driver, name))(arguments...);
    if (status) printf("%s: error %d\n", name, status), exit(2);
}

int main(int, char** arguments) {
    void *module, *kernel, *buffer, *parameters[] = {&buffer};
    unsigned words[128], sum = 0;
    call("cuModuleLoad", &module, arguments[1]);
    call("cuModuleGetFunction", &kernel, module, "k");
    call("cuMemAlloc_v2", &buffer, sizeof words);
    call("cuLaunchKernel", kernel, 2, 1, 1, 64, 1, 1, 0, nullptr, parameters, nullptr);
    call("cuMemcpyDtoH_v2", words, buffer, sizeof words);
    for (unsigned word : words) sum += word;
    printf("sum %u\n", sum);
}
