// Preloaded into a program on a real card, this appends its requests to NVIDIA's kernel driver to the file RECORDING.
// It only watches. A line is `ioctl FD REQUEST` and four byte strings: the argument and its parameters, before and
// after. Or it is `close FD`. A byte string is its length, a colon, and hex digits without the trailing zeros.
#define _GNU_SOURCE
#include <errno.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define WORD(at) (*(uint32_t*)(argument + (at)))

static FILE* recording(void) {
  static FILE* file;
  if (!file) setvbuf(file = fopen(getenv("RECORDING"), "ae"), 0, _IOLBF, 1 << 16);
  return file;
}

static int is_control_file(int fd) {
  char link[32], target[32] = "";
  sprintf(link, "/proc/self/fd/%d", fd);
  return readlink(link, target, sizeof target - 1) > 0 && !strcmp(target, "/dev/nvidiactl");
}

static void write_bytes(FILE* line, const unsigned char* bytes, size_t length) {
  fprintf(line, " %zu:", length = bytes ? length : 0);
  while (length && !bytes[length - 1]) length--;
  for (size_t at = 0; at < length; at++) fprintf(line, "%02x", bytes[at]);
}

int ioctl(int fd, unsigned long request, ...) {
  va_list list;
  va_start(list, request);
  unsigned char* argument = va_arg(list, unsigned char*);
  va_end(list);
  int number = _IOC_NR(request), watched = _IOC_TYPE(request) == 'F' && is_control_file(fd);
  size_t params_size = 0, length;
  if (watched && number == 0x2A) {
    // Other controls fill megabytes, with facts about the machine that the test has no use for.
    watched = WORD(8) == 0x202 || WORD(8) == 0x205 || WORD(8) == 0x2080014A || WORD(8) == 0x20801303 || WORD(8) >> 8 == 0x3D;
    params_size = WORD(24);
  } else if (watched && number == 0x2B) {
    params_size = WORD(12) == 0x40 ? 72 : WORD(12) == 0x80 ? 4 : 0;
  } else {
    watched &= number == 0x29 || number == 0x34 || number == 0x35 || number == 0x4A;
  }
  if (!watched) return syscall(SYS_ioctl, fd, request, argument);
  unsigned char* params = params_size ? *(unsigned char**)(argument + 16) : 0;
  char* text;
  FILE* line = open_memstream(&text, &length);
  fprintf(line, "ioctl %d %x", fd, (unsigned)request);
  write_bytes(line, argument, _IOC_SIZE(request)), write_bytes(line, params, params_size);
  int result = syscall(SYS_ioctl, fd, request, argument), error = errno;
  write_bytes(line, argument, _IOC_SIZE(request)), write_bytes(line, params, params_size);
  fclose(line);
  if (!result) fprintf(recording(), "%s\n", text);
  free(text);
  return errno = error, result;
}

int close(int fd) {
  int error = errno;
  if (is_control_file(fd)) fprintf(recording(), "close %d\n", fd);
  return errno = error, syscall(SYS_close, fd);
}
