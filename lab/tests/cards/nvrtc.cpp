// A stand-in for NVRTC of version MAJOR.MINOR, which knows sm_80 and sm_NEWEST. Every cubin is an empty ELF file.
#include <elf.h>
#include <string.h>

extern "C" {
int nvrtcVersion(int* major, int* minor) { return *major = MAJOR, *minor = MINOR, 0; }
int nvrtcGetNumSupportedArchs(int* count) { return *count = 2, 0; }
int nvrtcGetSupportedArchs(int* arches) { return arches[0] = 80, arches[1] = NEWEST, 0; }
int nvrtcCreateProgram() { return 0; }
int nvrtcDestroyProgram() { return 0; }
int nvrtcAddNameExpression() { return 0; }
int nvrtcCompileProgram() { return 0; }
int nvrtcGetLoweredName(void*, const char* name, const char** lowered) { return *lowered = name, 0; }
int nvrtcGetProgramLogSize(void*, size_t* size) { return *size = 0, 0; }
int nvrtcGetProgramLog() { return 0; }
int nvrtcGetCUBINSize(void*, size_t* size) { return *size = sizeof(Elf64_Ehdr), 0; }
int nvrtcGetCUBIN(void*, void* cubin) {
    const Elf64_Ehdr header = {{ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT}};
    return memcpy(cubin, &header, sizeof header), 0;
}
}
