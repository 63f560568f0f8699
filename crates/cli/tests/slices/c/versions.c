// With -DLIBRARY, a HIP library whose symbols have versions, as the real one's do. Otherwise a program that is linked
// against it, and says for each way to its function whose address it gets, and what a call gives.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

int hipGraphLaunch(long graph, long stream);

#ifdef LIBRARY
int hipGraphLaunch(long graph, long stream) { return graph - stream; }
int hipOther(long a, long b) { return a + b; }
#else
static void describe(const char* way, void* address) {
  Dl_info info;
  int has_error = dlerror() != 0;
  if (!address || !dladdr(address, &info)) return (void)printf("%s: none, error %d\n", way, has_error);
  printf("%s: %s, gives %d, error %d\n", way, strrchr(info.dli_fname, '/') + 1, ((int (*)(long, long))address)(9, 2), has_error);
}

int main(void) {
  void* library = dlopen("libamdhip64.so.5", RTLD_LAZY);
  describe("linked", hipGraphLaunch);
  describe("dlsym", dlsym(library, "hipGraphLaunch"));
  describe("dlvsym", dlvsym(library, "hipGraphLaunch", "hip_4.3"));
  describe("default", dlvsym(RTLD_DEFAULT, "hipGraphLaunch", "hip_4.3"));
  describe("other version", dlvsym(library, "hipGraphLaunch", "hip_9.9"));
  describe("missing", dlvsym(library, "hipMalloc", "hip_4.3"));
  describe("not hooked", dlvsym(RTLD_NEXT, "hipOther", "hip_4.3"));
}
#endif
