// Many processes each leave a pool as the current resource, and free into it too late, as a static destructor would.
#include "check.h"
#include <link.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static gpuslice_resource *pool, *spare;
static gpuslice_buffer* buffer;
static void* block;

// Makes any call of the simulated driver fault.
static int protect_driver(struct dl_phdr_info* library, size_t size, void* rights) {
  uintptr_t page = getpagesize();
  for (int i = 0; i < library->dlpi_phnum && strstr(library->dlpi_name, "simulator/libcuda"); i++) {
    const ElfW(Phdr)* part = &library->dlpi_phdr[i];
    uintptr_t start = library->dlpi_addr + part->p_vaddr;
    if (part->p_type == PT_LOAD && part->p_flags & PF_X)
      return !mprotect((void*)(start - start % page), part->p_memsz + start % page, (intptr_t)rights);
  }
  return 0;
}

// The simulator's own thread just tries again, until the driver is back.
static void on_fault(int signal) { CHECK(syscall(SYS_gettid) != getpid()); }

static void after_the_driver(void) {
  signal(SIGSEGV, on_fault);
  CHECK(dl_iterate_phdr(protect_driver, (void*)PROT_READ) || getenv("GPUSLICE_TEST_GPU"));
  CHECK(gpuslice_deallocate(pool, block, 1000, NULL) == GPUSLICE_CLOSED);
  CHECK(gpuslice_buffer_release(buffer) == GPUSLICE_CLOSED);
  OK(gpuslice_resource_release(spare));
  dl_iterate_phdr(protect_driver, (void*)(PROT_READ | PROT_EXEC));
}

static void use_and_exit(void) {
  // Handlers run in reverse, so this one follows those of the driver and of gpuslice.
  atexit(after_the_driver);
  OK(gpuslice_pool_create(0, 2 * MIB, 0, &pool));
  OK(gpuslice_pool_create(0, 2 * MIB, 0, &spare));
  OK(gpuslice_set_current_resource(0, pool));
  OK(gpuslice_allocate(pool, 1000, NULL, &block));
  OK(gpuslice_buffer_create(pool, 1000, NULL, &buffer));
  exit(0);
}

int main(void) {
  // A real context takes half a second to make.
  for (int left = getenv("GPUSLICE_TEST_GPU") ? 5 : 100, status; left; left--) {
    if (!fork()) use_and_exit();
    CHECK(wait(&status) > 0 && status == 0);
  }
}
