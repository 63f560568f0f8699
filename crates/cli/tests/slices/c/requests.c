// Sends the requests in a file to the simulated kernel driver, prints a line, and waits for its input to end.
// Each entry is an address, a length, a request and then the bytes for that address. Request 0 only places the bytes.
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

// These agree with fuzz/requests.rs.
enum { AREA = 0x20000000, SPAN = 0x10000, CLIENT = 0xC1D000, DESCRIPTOR = 0x7DFDFDFD };

int main(int count, char** arguments) {
  alarm(60);
  // Three buffers, each followed by memory that cannot be touched.
  char* area = mmap((void*)AREA, 6 * SPAN, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  for (int at = 0; at < 6; at += 2) mprotect(area + at * SPAN, SPAN, PROT_READ | PROT_WRITE);
  int control = open(getenv("GPUSLICE_SIM"), O_RDONLY), exported = open(getenv("GPUSLICE_SIM"), O_RDONLY);
  if (area != (char*)AREA || control < 0) return 1;
  FILE* entries = fopen(arguments[1], "r");
  for (struct { uint32_t address, length, request; } entry; fread(&entry, sizeof entry, 1, entries);) {
    uint32_t* words = (uint32_t*)(uintptr_t)entry.address;
    if (fread(words, 1, entry.length, entries) != entry.length) return 1;
    for (uint32_t at = 0; at < entry.length / 4; at++) {
      if (words[at] >> 8 == CLIENT) words[at] = getpid() << 8 | (words[at] & 255);
      if (words[at] == DESCRIPTOR) words[at] = exported;
    }
    if (entry.request) ioctl(control, entry.request, words);
  }
  puts("0"), fflush(stdout);
  while (getchar() != EOF) {}
}
