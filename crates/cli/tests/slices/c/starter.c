// Starts a shell in the way that its argument names, with an environment of one variable. The shell prints what it got.
#define _GNU_SOURCE
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define BY(name) (!strcmp(given[1], name))
#define SCRIPT "echo $*, $OWN, $GPUSLICE_MEMORY, $LD_PRELOAD"
#define COMMAND "set 1 2 3 4 5 6 7 8 9; " SCRIPT
// Enough to fill the registers and reach the stack, where the arguments are variadic.
#define ARGUMENTS "sh", "-c", SCRIPT, "sh", "1", "2", "3", "4", "5", "6", "7", "8", "9", (char*)0

int main(int count, char** given) {
  static char *arguments[] = {ARGUMENTS}, *environment[] = {"OWN=given", 0};
  pid_t child;
  if (BY("posix_spawn")) return posix_spawn(&child, "/bin/sh", 0, 0, arguments, environment) || wait(0) < 0;
  if (BY("posix_spawnp")) return posix_spawnp(&child, "sh", 0, 0, arguments, environment) || wait(0) < 0;
  if (BY("execve")) execve("/bin/sh", arguments, environment);
  if (BY("execvpe")) execvpe("sh", arguments, environment);
  if (BY("fexecve")) fexecve(open("/bin/sh", O_RDONLY), arguments, environment);
  // The first call of each pair shows that a failure returns to its caller.
  if (BY("execle") && execle("/nonexistent", ARGUMENTS, environment) == -1) execle("/bin/sh", ARGUMENTS, environment);
  environ = environment;
  if (BY("execl") && execl("/nonexistent", ARGUMENTS) == -1) execl("/bin/sh", ARGUMENTS);
  if (BY("execlp") && execlp("nonexistent", ARGUMENTS) == -1) execlp("sh", ARGUMENTS);
  if (BY("execv")) execv("/bin/sh", arguments);
  if (BY("execvp")) execvp("sh", arguments);
  if (BY("system")) return system(COMMAND) != 0;
  if (BY("popen")) return pclose(popen(COMMAND, "w")) != 0;
  return 1;
}
