// Plays both sides of a recording made by record.c, with whatever is preloaded in between: `main` sends each request,
// and `ioctl` answers as the real kernel driver did. No request reaches a kernel. Arguments: RECORDING CONTROL_FILE.
// Prints `free REAL SEEN` in KiB for each query, and `refused STATUS` for a request that did not get through.
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct bytes { size_t length; _Alignas(8) unsigned char data[4096]; };
static struct bytes argument, params, argument_after, params_after;
static int answered, descriptors[1024];
#define WORD(bytes, at) (*(uint32_t*)((bytes).data + (at)))

static void read_bytes(struct bytes* bytes) {
  char* digits;
  memset(bytes, 0, sizeof *bytes);
  bytes->length = strtoul(strtok(0, " \n"), &digits, 10);
  for (int at = 0; digits[1 + 2 * at]; at++) sscanf(digits + 1 + 2 * at, "%2hhx", &bytes->data[at]);
}

static int descriptor(int recorded, const char* control_file) {
  return descriptors[recorded] ?: (descriptors[recorded] = open(control_file, O_RDONLY));
}

int ioctl(int fd, unsigned long request, ...) {
  argument = argument_after, params = params_after, answered = 1;
  return 0;
}

int main(int count, char** arguments) {
  static char line[1 << 16];
  FILE* recording = fopen(arguments[1], "r");
  while (fgets(line, sizeof line, recording)) {
    int closing = !strcmp(strtok(line, " "), "close"), fd = atoi(strtok(0, " \n"));
    if (closing) {
      close(descriptor(fd, arguments[2])), descriptors[fd] = 0;
      continue;
    }
    unsigned long request = strtoul(strtok(0, " "), 0, 16);
    read_bytes(&argument), read_bytes(&params), read_bytes(&argument_after), read_bytes(&params_after);
    if (params.length) *(void**)(argument.data + 16) = *(void**)(argument_after.data + 16) = params.data;
    uint32_t command = (request & 255) == 0x2A ? WORD(argument, 8) : 0;
    if (command == 0x3D0B || command == 0x3D0C) WORD(params, 0) = WORD(params_after, 0) = descriptor(WORD(params, 0), arguments[2]);
    answered = 0;
    ioctl(descriptor(fd, arguments[2]), request, argument.data);
    if (!answered) return printf("refused %u\n", WORD(argument, 40)), 0;
    for (uint32_t at = 0; command == 0x20801303 && at < WORD(params, 0); at++) {
      if (WORD(params, 4 + 8 * at) == 0x16) printf("free %u %u\n", WORD(params_after, 8 + 8 * at), WORD(params, 8 + 8 * at));
    }
  }
}
