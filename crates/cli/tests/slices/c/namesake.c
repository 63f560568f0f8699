// With LIBRARY defined, a library that has the name of CANN's runtime and one of its functions, and nothing else in
// common. Without, a program that loads the library that it is given as Python would, and prints what a call gives.
#include <dlfcn.h>
#include <stdio.h>

#ifdef LIBRARY
int rtMalloc(void) { return 42; }
int use(void) { return rtMalloc(); }
#else
int main(int count, char** arguments) {
  int (*call)() = dlsym(dlopen(arguments[1], RTLD_NOW | RTLD_LOCAL), arguments[2]);
  void* pointer;
  printf("%d\n", count > 3 ? call(&pointer, 2ul << 30, 1) : call());
}
#endif
