// Sends the kernel drivers requests that no runtime would. The argument says which, and the answers are printed.
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define RM_FREE 0xC0104629
#define RM_CONTROL 0xC020462A
#define RM_ALLOC 0xC030462B
#define RM_TRANSFER 0xC01046D3
#define KFD_QUEUE 0xC0584B02
#define KFD_ALLOC 0xC0284B16
#define KFD_FREE 0x40084B17

static int control;

static int error_of(int fd, unsigned long request, void* argument) { return ioctl(fd, request, argument) ? errno : 0; }

// The simulated driver would itself read the argument, so these go to a real one that knows no request.
static void pointers(void) {
  int other = open("/dev/null", O_RDONLY), answered = 0;
  unsigned long requests[] = {RM_FREE, RM_CONTROL, RM_ALLOC, RM_TRANSFER, KFD_QUEUE, KFD_ALLOC, KFD_FREE};
  void* arguments[] = {0, (void*)8, MAP_FAILED};
  for (int at = 0; at < 7 * 3; at++) answered += error_of(other, requests[at / 3], arguments[at % 3]) == ENOTTY;
  void* barred = mmap(0, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  printf("%d %d\n", answered, error_of(other, RM_CONTROL, barred) == ENOTTY);
}

enum { CLIENT = 0, DEVICE = 0x80, MEMORY = 0x40, CONTEXT = 0x9067 };
struct object { uint32_t client, parent, handle, class; uint64_t *params, rights; uint32_t size, flags, status; };

// The parameters serve for card 0, and for a MiB of memory.
static struct object make(uint32_t client, uint32_t parent, uint32_t class) {
  uint64_t params[9] = {[8] = 1 << 20};
  struct object asked = {client, parent, 0x100 + class, class, params, 0, sizeof params};
  ioctl(control, RM_ALLOC, &asked);
  return asked;
}

static void orphans(void) {
  uint32_t client = make(0, 0, CLIENT).handle;
  printf("%u %u\n", make(client, 99, MEMORY).status, make(client, 99, CONTEXT).status);
}

// It never asks for the card's UUID, and simulated cards are not in /proc.
static int on_device(uint32_t class, int in_child) {
  uint32_t client = make(0, 0, CLIENT).handle, device = make(client, client, DEVICE).handle;
  int status;
  if (in_child && fork()) return wait(&status), WEXITSTATUS(status);
  return make(client, device, class).status;
}

static int take_on_amd(uint32_t card) {
  uint32_t asked[10] = {[2] = 1 << 20, [8] = card, [9] = 1};
  return error_of(control, KFD_ALLOC, asked);
}

// More cards than a slice can have, and then the first simulated one.
static void made_up_cards(void) {
  int refused = 0;
  for (uint32_t card = 1; card <= 20; card++) {
    uint32_t queue[22] = {[9] = card};
    refused += (take_on_amd(card) == EINVAL) + (error_of(control, KFD_QUEUE, queue) == EINVAL);
  }
  printf("%d %d\n", refused, take_on_amd(1000003));
}

int main(int count, char** arguments) {
  control = open(getenv("GPUSLICE_SIM"), O_RDONLY);
  if (!strcmp(arguments[1], "pointers")) pointers();
  if (!strcmp(arguments[1], "orphans")) orphans();
  if (!strcmp(arguments[1], "made-up-cards")) made_up_cards();
  if (!strcmp(arguments[1], "nameless")) return on_device(MEMORY, 0);
  if (!strcmp(arguments[1], "inherited-memory")) return on_device(MEMORY, 1);
  if (!strcmp(arguments[1], "inherited-context")) return on_device(CONTEXT, 1);
}
