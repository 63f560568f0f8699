// The tenant's commands about other processes.

static int wait_for(pid_t child) {
  int status;
  return waitpid(child, &status, 0) < 0 ? -1 : WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

// Starts a copy of this program, whose environment has only what finds the card. Its seven replies come before ours.
static int start_child(const char* how) {
  static char self[512], command[640];
  char* environment[4] = {0};
  char* kept[][2] = {{"LD_LIBRARY_PATH", "LD_LIBRARY_PATH"}, {"GPUSLICE_SIM", "GPUSLICE_SIM"}, {"LD_PRELOAD", "TENANT_PRELOAD"}};
  for (int at = 0, count = 0; at < 3; at++) {
    if (getenv(kept[at][1]) && asprintf(&environment[count++], "%s=%s", kept[at][0], getenv(kept[at][1])) < 0) return -1;
  }
  if (readlink("/proc/self/exe", self, sizeof self - 1) < 0) return -1;
  // Enough to reach the stack, where the arguments are variadic.
#define ARGUMENTS self, "open 0", "sync", "sync", "sync", "sync", "sync", "info", (char*)0
  char* arguments[] = {ARGUMENTS};
  snprintf(command, sizeof command, "%s 'open 0' sync sync sync sync sync info", self);
  pid_t child;
  if (IS(how, "posix_spawn")) return posix_spawn(&child, self, 0, 0, arguments, environment) ?: wait_for(child);
  if (IS(how, "posix_spawnp")) return posix_spawnp(&child, self, 0, 0, arguments, environment) ?: wait_for(child);
  if ((child = IS(how, "vfork") ? vfork() : fork())) return wait_for(child);
  if (IS(how, "execve") || IS(how, "vfork")) execve(self, arguments, environment);
  if (IS(how, "execvpe")) execvpe(self, arguments, environment);
  if (IS(how, "execle")) execle(self, ARGUMENTS, environment);
  if (IS(how, "fexecve")) fexecve(open(self, O_RDONLY), arguments, environment);
  environ = environment;
  if (IS(how, "execv")) execv(self, arguments);
  if (IS(how, "execvp")) execvp(self, arguments);
  if (IS(how, "execl") && execl("/nonexistent", ARGUMENTS) == -1) execl(self, ARGUMENTS);
  if (IS(how, "execlp")) execlp(self, ARGUMENTS);
  if (IS(how, "system")) _exit(system(command) != 0);
  if (IS(how, "popen")) _exit(pclose(popen(command, "w")) != 0);
  _exit(1);
}

static int open_card(int ordinal);

// A forked child takes memory and exits without freeing it. Gives the status that it got.
static int fork_and_take(u64 bytes) {
  pid_t child = fork();
  if (!child) _exit(open_card(0) ?: take("plain", bytes));
  return wait_for(child);
}
