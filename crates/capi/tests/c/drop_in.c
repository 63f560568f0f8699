// A program for cuFile (-Dcu) or hipFile (-Dhip). Only its memory and its stream come from gpuslice's own interface.
#include "check.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#ifdef cu
#define F(name) cuFile##name
#define SONAME "libcufile.so.0"
typedef uint32_t CacheSize;
#else
#define F(name) hipFile##name
#define SONAME "libhipfile.so.0"
typedef uint64_t CacheSize;
#endif
#define IS(call, number) CHECK((call).error == (number))

typedef struct { int error, of_runtime; } Status;
typedef struct { int kind; union { int fd; void* other; }; void* operations; } Description;
typedef struct { int mode; void* base; off_t file_offset, buffer_offset; size_t size; void* file; int writes; void* cookie; } Order;
typedef struct { void* cookie; int status; ssize_t count; } Event;
typedef struct { unsigned version[2]; uint64_t sizes[2]; unsigned flags[3]; CacheSize caches[3]; unsigned batch, timeout; } Properties;
Status F(DriverOpen)(void), F(DriverClose)(void), F(DriverGetProperties)(Properties*), F(SetParameterSizeT)(int, size_t);
Status F(HandleRegister)(void**, Description*), F(BufRegister)(void*, size_t, int), F(BufDeregister)(void*);
Status F(BatchIOSetUp)(void**, unsigned), F(BatchIOSubmit)(void*, unsigned, Order*, unsigned);
Status F(BatchIOGetStatus)(void*, unsigned, unsigned*, Event*, struct timespec*), F(StreamRegister)(void*, unsigned);
Status F(ReadAsync)(void*, void*, size_t*, off_t*, off_t*, ssize_t*, void*), F(WriteAsync)(void*, void*, size_t*, off_t*, off_t*, ssize_t*, void*);
ssize_t F(Read)(void*, void*, size_t, off_t, off_t), F(Write)(void*, void*, size_t, off_t, off_t);
void F(HandleDeregister)(void*), F(BatchIODestroy)(void*);
long F(UseCount)(void);
uint64_t gpuslice_bytes_moved(void);

static void* registered(int fd) {
  void* file;
  IS(F(HandleRegister)(&file, &(Description){1, {fd}}), 0);
  return file;
}

static int holds(char* block, const char* text) {
  char found[32] = "";
  OK(gpuslice_copy(found, block, strlen(text), NULL));
  OK(gpuslice_stream_synchronize(0, NULL));
  return !strcmp(found, text);
}

static void bounds(void* file, char* block) {
  ssize_t (*calls[])(void*, void*, size_t, off_t, off_t) = {F(Read), F(Write)};
  for (int call = 0; call < 2; call++) {
    CHECK(calls[call](file, block, 6, 0, 994) == 6 && calls[call](file, block + 990, 6, 0, 4) == 6);
    CHECK(calls[call](file, block, 7, 0, 994) == -5022 && calls[call](file, block + 990, 11, 0, 0) == -5022);
    CHECK(calls[call](file, block, 0, 0, 1000) == -5022 && calls[call](file, block, 0, 0, 999) == 0);
    CHECK(calls[call](file, block, 1, -1, 0) == -5022 && calls[call](file, block, 1, 0, -1) == -5022);
    CHECK(calls[call](file, block, SIZE_MAX, 0, 2) == -5022 && calls[call](file, block, 2, 0, INT64_MAX) == -5022);
    CHECK(calls[call](file, block, 2, INT64_MAX, 0) == -5022 && calls[call](file, NULL, 1, 0, 0) == -5022);
    CHECK(calls[call]((char*)file + 99, block, 1, 0, 0) == -5027);
  }
  IS(F(BufRegister)(block, 1001, 0), 5014);
  IS(F(BufRegister)(NULL, 1, 0), 5022);
  IS(F(BufRegister)(block, 8, 0), 0);
  IS(F(BufRegister)(block, 8, 0), 5023);
  CHECK(F(Read)(file, block, 4, 0, 4) == 4 && F(Read)(file, block, 5, 0, 4) == -5022 && F(Read)(file, block + 1, 9, 0, 0) == 9);
  IS(F(BufDeregister)(block), 0);
  IS(F(BufDeregister)(block), 5024);
}

static void batch(void* file, void* read_only, char* block) {
  void* queue;
  IS(F(BatchIOSetUp)(&queue, 129), 5022);
  IS(F(BatchIOSetUp)(&queue, 3), 0);
  Order orders[] = {{1, block, 8, 0, 5, file, 0, "a"}, {1, block, 0, 2, 3, file, 0, "b"}, {1, block, 0, 0, 1, read_only, 1, "c"}};
  IS(F(BatchIOSubmit)(queue, 1, &(Order){1, block, 0, 999, 2, file}, 0), 5022);
  IS(F(BatchIOSubmit)(queue, 1, orders, 0), 0);
  IS(F(BatchIOSubmit)(queue, 3, orders, 0), 5037);
  IS(F(BatchIOSubmit)(queue, 2, orders + 1, 0), 0);
  Event events[4];
  unsigned count = 4;
  IS(F(BatchIOGetStatus)(queue, 3, &count, events, NULL), 0);
  CHECK(count == 3 && holds(block, "89012"));
  for (Event* it = events; it < events + 3; it++) {
    int which = *(char*)it->cookie - 'a';
    CHECK(it->status == (which == 2 ? 64 : 16) && it->count == ((int[]){2, 3, -EBADF})[which]);
  }
  IS(F(BatchIOGetStatus)(queue, 1, &count, events, &(struct timespec){0, 1000}), 0);
  CHECK(count == 0);
  F(BatchIODestroy)(queue);
}

// Each request's values are written by the one before it, so they can only be read when the stream gets there.
static void in_stream(void* file, char* block) {
  void* stream;
  OK(gpuslice_stream_create(0, &stream));
  size_t three = 3, bound = 9;
  off_t zero = 0, end = 10, late_offset = 500;
  ssize_t done, refused;
  IS(F(WriteAsync)(file, block, &three, &end, &zero, &late_offset, stream), 0);
  IS(F(ReadAsync)(file, block, &bound, &end, &late_offset, &done, stream), 0);
  IS(F(ReadAsync)(file, block, &bound, &zero, &(off_t){992}, &refused, stream), 0);
  OK(gpuslice_stream_synchronize(0, stream));
  CHECK(late_offset == 3 && done == 3 && refused == -5022 && holds(block, "890890"));

  IS(F(StreamRegister)(stream, 16), 5022);
  IS(F(StreamRegister)(stream, 7), 0);
  IS(F(ReadAsync)(file, block, &three, &zero, &zero, &done, stream), 0);
  three = 1, zero = 5;
  OK(gpuslice_stream_synchronize(0, stream));
  CHECK(done == 3 && holds(block, "012890"));
}

// A value that its flag fixes may be gone before the stream gets there, though the others are read then.
static void partly_fixed(void* file, char* block, gpuslice_resource* plain) {
  void *stream, *ballast;
  size_t half = 64 << 20, *size = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  off_t zero = 0;
  ssize_t done;
  OK(gpuslice_stream_create(0, &stream));
  OK(gpuslice_allocate(plain, 2 * half, stream, &ballast));
  IS(F(StreamRegister)(stream, 4), 0);
  OK(gpuslice_copy(ballast, (char*)ballast + half, half, stream));
  *size = 2;
  IS(F(ReadAsync)(file, block, size, &zero, &zero, &done, stream), 0);
  CHECK(!mprotect(size, 4096, PROT_NONE));
  OK(gpuslice_stream_synchronize(0, stream));
  CHECK(done == 2);
  OK(gpuslice_deallocate(plain, ballast, 2 * half, stream));
}

int main(void) {
  gpuslice_resource* plain;
  void *block, *file;
  OK(gpuslice_direct_create(0, GPUSLICE_DEVICE, &plain));
  OK(gpuslice_allocate(plain, 1000, NULL, &block));
  CHECK(dlopen(SONAME, RTLD_NOW | RTLD_NOLOAD));
  CHECK(F(Read)(&file, block, 1, 0, 0) == -1 && errno == EINVAL);
  IS(F(DriverClose)(), 5001);
  IS(F(SetParameterSizeT)(6, 4096), 0);

  int fd = open("data", O_RDWR | O_CREAT | O_TRUNC | O_APPEND, 0600), read_only = open("data", O_RDONLY);
  CHECK(write(fd, "0123456789", 10) == 10 && lseek(fd, 4, SEEK_SET) == 4);
  int flags = fcntl(fd, F_GETFL);
  file = registered(fd);
  IS(F(HandleRegister)(&block, &(Description){1, {fd}}), 5028);
  IS(F(HandleRegister)(&block, &(Description){2, {fd}}), 5008);
  IS(F(HandleRegister)(&block, &(Description){1, {open(".", O_RDONLY)}}), 5018);
  IS(F(HandleRegister)(&block, &(Description){1, {999}}), 5022);
  IS(F(SetParameterSizeT)(6, 1), 5026);
  Properties properties;
  IS(F(DriverGetProperties)(&properties), 0);
  CHECK(F(UseCount)() == 1 && properties.version[0] && properties.caches[0] == 4096 && properties.batch == 128);

  CHECK(F(Read)(file, block, 100, 3, 1) == 7 && holds((char*)block + 1, "3456789") && gpuslice_bytes_moved() == 7);
  void* other = registered(read_only);
  CHECK(F(Write)(other, block, 1, 0, 0) == -1 && errno == EBADF);
  bounds(file, block), batch(file, other, block), in_stream(file, block), partly_fixed(file, block, plain);
  CHECK(lseek(fd, 0, SEEK_CUR) == 4 && fcntl(fd, F_GETFL) == flags && lseek(fd, 0, SEEK_END) == 13);
  CHECK(!close(read_only) && F(Read)(other, block, 1, 0, 0) == -1 && errno == EBADF);
  F(HandleDeregister)(other);
  int spare = dup(fd);
  for (int round = 0; round < 2; round++) F(HandleDeregister)(registered(spare));
  CHECK(F(Read)(other, block, 1, 0, 0) == -5027);

  OK(gpuslice_deallocate(plain, block, 1000, NULL));
  CHECK(F(Read)(file, block, 1, 0, 0) == -5022 && F(Write)(file, block, 1, 0, 0) == -5022);
  IS(F(DriverOpen)(), 0);
  IS(F(DriverClose)(), 0);
  CHECK(F(Read)(file, &flags, 1, 0, 0) == 1);
  IS(F(DriverClose)(), 0);
  IS(F(DriverOpen)(), 0);
  CHECK(F(Read)(file, &flags, 1, 0, 0) == -5027);
  CHECK(F(Read)(registered(fd), &flags, 1, 0, 0) == 1);
}
