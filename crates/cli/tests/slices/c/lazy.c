// With LIBRARY defined, a library whose own cuInit loads the driver on demand. Without, a program that calls it.
#include <dlfcn.h>
#include <stdio.h>

int cuInit(unsigned flags);

#ifdef LIBRARY
int cuInit(unsigned flags) { return ((int (*)(unsigned))dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuInit"))(flags); }
#else
int main(void) { printf("%d\n", cuInit(0)); }
#endif
