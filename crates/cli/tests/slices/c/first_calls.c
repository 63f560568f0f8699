// Makes each named call of libamdhip64 the first of a process, with arguments of zero, and then once more.
#include <dlfcn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

typedef int call(long, long, long, long, long, long, long, long, long, long, long, long, long, long);

int main(int count, char** names) {
  void* library = dlopen("libamdhip64.so", RTLD_NOW | RTLD_GLOBAL);
  if (!library) return puts(dlerror());
  for (int at = 1, status; at < count; at++) {
    if (!fork()) {
      for (int round = 0; round < 2; round++) {
        int result = ((call*)dlsym(library, names[at]))(0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0);
        dprintf(1, "%d %d ", result, ((int (*)(void))dlsym(library, "hipGetLastError"))());
      }
      _exit(0);
    }
    wait(&status);
    dprintf(1, "%s, ended with %d\n", names[at], status);
  }
}
