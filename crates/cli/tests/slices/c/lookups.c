// With LAYER defined, a library that wraps `layers` and has symbols of its own. Without, a program that asks `dlsym`
// questions whose answers must not change inside a slice. Its argument is a library that it loads privately.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <sys/ioctl.h>

#ifdef LAYER
int layers(void) {
  int (*next)(void) = dlsym(RTLD_NEXT, "layers");
  return LAYER + (next ? 10 * next() : 0);
}
int cudnnCreate(void) { return LAYER; }
#if LAYER == 3
int cuInit(void) { return 33; }
int private_symbol(void) { return dlsym(RTLD_DEFAULT, "private_symbol") != 0; }
#endif
#else
int layers(void);

int main(int count, char** arguments) {
  printf("errno at start: %d, dlerror: %d\n", errno, dlerror() != 0);
  printf("next: %d %d\n", layers(), layers());
  void* own = dlopen(arguments[1], RTLD_NOW | RTLD_LOCAL);
  const char* names[] = {"cudnnCreate", "cuInit", "private_symbol"};
  for (int at = 0; at < 3; at++) {
    int (*found)(void) = dlsym(own, names[at]);
    printf("%s: error %d, ", names[at], dlerror() != 0);
    printf("gives %d\n", found());
  }
  int found = dlsym(RTLD_DEFAULT, "cuLaunchKernel") != 0;
  printf("driver that is not loaded: %d, error %d\n", found, dlerror() != 0);
  char request[16] = "";
  int result = ioctl(-1, _IOWR('F', 0x29, request), request);
  printf("failed request: %d, errno %d\n", result, errno);
}
#endif
