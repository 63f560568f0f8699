// The C interface of gpuslice. Generated from crates/capi/src; docs/c.md is its manual.
//
// - A call gives GPUSLICE_OK or the kind of its failure, which gpuslice_last_error() describes. A call that fails sets
//   its output to zero.
// - A card is its index. A stream is a cudaStream_t, hipStream_t or aclrtStream of that card; NULL is the default one.
// - Any thread may use a handle, but not while another releases it.

#ifndef GPUSLICE_H
#define GPUSLICE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum gpuslice_status {
  GPUSLICE_OK = 0,
  // A wrong argument: null, a released handle, a size that overflows.
  GPUSLICE_INVALID = 1,
  GPUSLICE_OUT_OF_MEMORY = 2,
  // No live block of this resource: freed already, or never its own.
  GPUSLICE_UNKNOWN_POINTER = 3,
  // No GPU, or none of that index.
  GPUSLICE_NO_CARD = 4,
  GPUSLICE_UNSUPPORTED = 5,
  // The process is exiting, or is a child that was forked after the first call.
  GPUSLICE_CLOSED = 6,
  GPUSLICE_DRIVER = 7,
  GPUSLICE_IO = 8,
  // A fault in gpuslice itself.
  GPUSLICE_INTERNAL = 9,
  GPUSLICE_CANCELLED = 10,
  // A task of a run has failed, and not for want of memory.
  GPUSLICE_TASK = 11,
} gpuslice_status;

// Requests that run side by side, in no order. A batch of one is a future.
typedef struct gpuslice_batch gpuslice_batch;

// Uninitialised bytes that keep their resource alive. Each stream that a buffer is given must outlive it.
typedef struct gpuslice_buffer gpuslice_buffer;

typedef struct gpuslice_event gpuslice_event;

// A regular file. Requests that are under way keep it open.
typedef struct gpuslice_file gpuslice_file;

// Tasks, which run as if one by one. It cannot be changed while a run has it.
typedef struct gpuslice_graph gpuslice_graph;

// A kernel, or a device function.
typedef struct gpuslice_kernel gpuslice_kernel;

// Code on a card. It stays loaded while any kernel or graph has it.
typedef struct gpuslice_module gpuslice_module;

// A reference to a memory resource. Each one that a call gives is released with gpuslice_resource_release.
typedef struct gpuslice_resource gpuslice_resource;

typedef struct gpuslice_run gpuslice_run;

typedef struct gpuslice_runner gpuslice_runner;

typedef struct gpuslice_stream_pool gpuslice_stream_pool;

// May free blocks, and must not throw. True has the request tried again.
typedef bool (*gpuslice_retry_fn)(size_t bytes, void *user);

typedef struct gpuslice_counter {
  int64_t current;
  int64_t peak;
  int64_t total;
} gpuslice_counter;

typedef struct gpuslice_counters {
  struct gpuslice_counter bytes;
  struct gpuslice_counter blocks;
} gpuslice_counters;

// `stack` is empty unless stacks are kept, and lasts until the function returns.
typedef void (*gpuslice_block_fn)(void *pointer, size_t bytes, const char *stack, void *user);

typedef struct gpuslice_buffer_info {
  void *pointer;
  size_t size;
  size_t capacity;
  void *stream;
} gpuslice_buffer_info;

// In bytes. In a slice, the total is the quota.
typedef struct gpuslice_memory {
  uint64_t total;
  uint64_t free;
} gpuslice_memory;

typedef struct gpuslice_io {
  struct gpuslice_file *file;
  // From the memory to the file, and not the other way.
  bool is_write;
  // Memory of any kind. It reaches to the end of its allocation, and waits for the default stream.
  void *pointer;
  // If not NULL, this is the memory, with its own size and stream.
  struct gpuslice_buffer *buffer;
  size_t size;
  uint64_t file_offset;
  size_t buffer_offset;
} gpuslice_io;

typedef struct gpuslice_io_outcome {
  int status;
  size_t bytes;
} gpuslice_io_outcome;

// The bytes that this process has moved, by each path.
typedef struct gpuslice_traffic {
  uint64_t page_cache;
  // Direct IO through io_uring.
  uint64_t ring;
  // Direct IO by plain calls.
  uint64_t direct;
  // The runtime's own file calls.
  uint64_t vendor;
} gpuslice_traffic;

// What a task does: one of the constants below.
typedef uint32_t gpuslice_work;

// What an argument is: one of the constants below.
typedef uint32_t gpuslice_use;

// A range of memory, of a file or of a token. For a part of one, add to its start and lower its size.
typedef struct gpuslice_region {
  // Both are 0 for memory at a fixed address, which is then the start.
  uint32_t graph;
  uint32_t slot;
  uint64_t start;
  uint64_t size;
} gpuslice_region;

typedef struct gpuslice_argument {
  gpuslice_use kind;
  struct gpuslice_region region;
  int64_t integer;
  double real;
} gpuslice_argument;

// Gets each argument as a word, on a thread of the run's. It gives 0, or else the task has failed. It must not throw.
typedef int (*gpuslice_host_fn)(const uint64_t *arguments, void *user);

// Leave what the work does not need at zero.
typedef struct gpuslice_task {
  gpuslice_work work;
  struct gpuslice_kernel *kernel;
  const struct gpuslice_argument *arguments;
  size_t argument_count;
  // In these two, a 0 after the first is 1.
  uint32_t grid[3];
  uint32_t block[3];
  uint32_t shared_bytes;
  uint8_t fill;
  gpuslice_host_fn host;
  void *user;
  // What orders it too, but is not passed to it.
  const struct gpuslice_argument *after;
  size_t after_count;
  const char *name;
  // Whether a dump of the marked tasks has it.
  bool is_marked;
} gpuslice_task;

// What to take from a source. Each list ends in NULL, or is NULL.
typedef struct gpuslice_entries {
  // `__global__` functions.
  const char *const *kernels;
  // `__device__` functions, each of which all threads of one block call.
  const char *const *functions;
  // The size of that block. 0 is 256.
  uint32_t threads;
  // For NVRTC.
  const char *const *options;
} gpuslice_entries;

// In bytes. Live blocks count by the sizes that were asked for; reserved is all that the pool holds.
typedef struct gpuslice_usage {
  size_t live;
  size_t reserved;
  size_t peak_reserved;
} gpuslice_usage;

// A kind of memory: one of the constants below.
typedef uint32_t gpuslice_kind;

typedef struct gpuslice_residency {
  gpuslice_kind kind;
  // The card that it was made for, or -1.
  int32_t card;
  // Whether the CPU may touch it.
  bool on_host;
  // Whether a kernel may touch it.
  bool on_device;
} gpuslice_residency;

// Queues work on the stream that reads the batch, which starts at `offset` in the input. Anything but 0 stops staging.
typedef int (*gpuslice_kernel_fn)(const void *batch, size_t bytes, size_t offset, void *user);

typedef struct gpuslice_async_options {
  // The bytes to take at once.
  size_t initial;
  // The free bytes that the pool keeps when a stream is waited for. SIZE_MAX keeps all.
  size_t release_threshold;
  // Whether the pool can be exported to another process, as a file descriptor.
  bool exportable;
  // Whether it can be exported as a fabric handle.
  bool fabric;
  // Whether the card's decompression engine can use its memory.
  bool decompression;
  bool managed;
} gpuslice_async_options;

// Gives a block that is aligned to 256 bytes, or NULL when out of memory.
typedef void *(*gpuslice_allocate_fn)(size_t bytes, void *stream, void *user);

typedef void (*gpuslice_free_fn)(void *pointer, size_t bytes, void *stream, void *user);

// What a run gives for a parameter: a file, or else memory at a fixed address or a number.
typedef struct gpuslice_binding {
  const char *name;
  struct gpuslice_argument value;
  struct gpuslice_file *file;
} gpuslice_binding;

// For one run. Zeros give the defaults, with no diagnostics.
typedef struct gpuslice_settings {
  const struct gpuslice_binding *bindings;
  size_t binding_count;
  // The run launches once this stream, and the default one, have done what they were given so far.
  void *after;
  // "resident" or "streams".
  const char *engine;
  // The most blocks of a resident kernel.
  uint32_t workers;
  // What the name of each diagnostic's file begins with.
  const char *prefix;
  // "tasks" or "phases".
  const char *timeline;
  // "marked" or "all".
  const char *dump;
  // "compute", "memory" or "cache"; or CUPTI's metrics, with commas between.
  const char *counters;
  bool dependencies;
  bool scopes;
} gpuslice_settings;

#define GPUSLICE_READ 1

// The task may read it too.
#define GPUSLICE_WRITE 2

#define GPUSLICE_INTEGER 3

// It becomes a float or a double, as the parameter is. Where the runtime does not tell that, it stays a double.
#define GPUSLICE_REAL 4

// The integer is passed as it is.
#define GPUSLICE_BITS 5

// The region is one from gpuslice_graph_scalar_parameter.
#define GPUSLICE_SCALAR 6

#define GPUSLICE_KERNEL 1

#define GPUSLICE_FUNCTION 2

// Its arguments are the target and the source, of one size. One may be of a file.
#define GPUSLICE_COPY 3

// Its one argument is the target.
#define GPUSLICE_FILL 4

#define GPUSLICE_HOST 5

// In place of a kind, for pointers that have different ones.
#define GPUSLICE_MIXED 4

// Ordinary host memory, and any address that the driver does not know.
#define GPUSLICE_PAGEABLE 0

// Page-locked host memory.
#define GPUSLICE_PINNED 1

#define GPUSLICE_DEVICE 2

#define GPUSLICE_MANAGED 3

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Refuses what would take its live blocks past the limit. Like each adaptor, it keeps a reference to its upstream.
int gpuslice_limiting_create(struct gpuslice_resource *upstream, size_t limit, struct gpuslice_resource **out);

int gpuslice_limiting_used(struct gpuslice_resource *limiting, size_t *out);

// Gives the alignment to blocks of `threshold` bytes or more, and any alignment on request.
int gpuslice_aligned_create(struct gpuslice_resource *upstream,
                            size_t alignment,
                            size_t threshold,
                            struct gpuslice_resource **out);

// Has each managed block moved to the card as it is handed out.
int gpuslice_prefetching_create(struct gpuslice_resource *upstream, struct gpuslice_resource **out);

// Calls the function when the upstream is out of memory.
int gpuslice_on_failure_create(struct gpuslice_resource *upstream,
                               gpuslice_retry_fn should_retry,
                               void *user,
                               struct gpuslice_resource **out);

// Replaces the file with a log in RMM's CSV format.
int gpuslice_logging_create(struct gpuslice_resource *upstream, const char *path, struct gpuslice_resource **out);

// Fails if any line could not be written since the last call.
int gpuslice_logging_flush(struct gpuslice_resource *logging);

int gpuslice_statistics_create(struct gpuslice_resource *upstream, struct gpuslice_resource **out);

// Since the last push that is still open.
int gpuslice_statistics_get(struct gpuslice_resource *statistics, struct gpuslice_counters *out);

// Starts counting from zero.
int gpuslice_statistics_push(struct gpuslice_resource *statistics);

// Gives the counters since the last push, and adds them to those before it.
int gpuslice_statistics_pop(struct gpuslice_resource *statistics, struct gpuslice_counters *out);

// Knows each live block, to find leaks.
int gpuslice_tracking_create(struct gpuslice_resource *upstream, bool with_stacks, struct gpuslice_resource **out);

// Calls the function for each outstanding block.
int gpuslice_tracking_visit(struct gpuslice_resource *tracking, gpuslice_block_fn visit, void *user);

int gpuslice_buffer_create(struct gpuslice_resource *resource,
                           size_t bytes,
                           void *stream,
                           struct gpuslice_buffer **out);

int gpuslice_buffer_clone(struct gpuslice_buffer *buffer, struct gpuslice_buffer **out);

int gpuslice_buffer_describe(struct gpuslice_buffer *buffer, struct gpuslice_buffer_info *out);

// Keeps the contents. The buffer moves only if it grows past its capacity.
int gpuslice_buffer_resize(struct gpuslice_buffer *buffer, size_t bytes);

int gpuslice_buffer_reserve(struct gpuslice_buffer *buffer, size_t capacity);

int gpuslice_buffer_shrink_to_fit(struct gpuslice_buffer *buffer);

// Returns once the copy is done.
int gpuslice_buffer_copy_from_host(struct gpuslice_buffer *buffer, size_t offset, const void *from, size_t bytes);

// Returns once the copy is done.
int gpuslice_buffer_copy_to_host(struct gpuslice_buffer *buffer, size_t offset, void *to, size_t bytes);

// Moves to another stream, which is made to wait for the present one.
int gpuslice_buffer_set_stream(struct gpuslice_buffer *buffer, void *stream);

// Like gpuslice_record_use, and works over any resource.
int gpuslice_buffer_record_use(struct gpuslice_buffer *buffer, void *stream);

// Frees its block on its stream.
int gpuslice_buffer_release(struct gpuslice_buffer *buffer);

int gpuslice_card_count(uint32_t *out);

// The calling thread's card, or 0 if it has none.
int gpuslice_card_current(uint32_t *out);

int gpuslice_card_memory(uint32_t card, struct gpuslice_memory *out);

int gpuslice_card_synchronize(uint32_t card);

// Makes this the calling thread's card, until the matching gpuslice_card_pop.
int gpuslice_card_push(uint32_t card);

int gpuslice_card_pop(void);

// For reading, or with `writable` for writing too. Then it is made if need be, and never emptied.
int gpuslice_file_open(const char *name, bool writable, struct gpuslice_file **out);

// The same file with the same rights. The descriptor keeps its flags and position, and may be closed afterwards.
int gpuslice_file_from_descriptor(int descriptor, struct gpuslice_file **out);

int gpuslice_file_release(struct gpuslice_file *file);

// Gives the bytes that were moved, which for a read are fewer if the file ends first.
int gpuslice_io_perform(const struct gpuslice_io *io, size_t *out);

// Returns at once. The memory must stay until the batch is done.
int gpuslice_io_submit(const struct gpuslice_io *ios, size_t count, struct gpuslice_batch **out);

// Queues the request on a stream, which writes `outcome` when it has done it. Until then that and the memory must stay.
int gpuslice_io_enqueue(const struct gpuslice_io *io, void *stream, struct gpuslice_io_outcome *outcome);

// Waits until `count` requests are done, or all, or for `seconds` unless that is negative. Gives how many are.
int gpuslice_batch_wait(struct gpuslice_batch *batch, size_t count, double seconds, size_t *out);

// Gives the status and the bytes of a request that is done.
int gpuslice_batch_outcome(struct gpuslice_batch *batch, size_t request, size_t *out);

int gpuslice_batch_is_done(struct gpuslice_batch *batch, size_t request, bool *out);

// Moves no more than is under way. A request that is cut short ends with GPUSLICE_CANCELLED.
int gpuslice_batch_cancel(struct gpuslice_batch *batch);

// Waits for its requests.
int gpuslice_batch_release(struct gpuslice_batch *batch);

// Ends the memory at exactly this pointer after `size` bytes. IO needs no registration, and is no faster for one.
int gpuslice_io_register(void *pointer, size_t size);

int gpuslice_io_deregister(void *pointer);

int gpuslice_io_traffic(struct gpuslice_traffic *out);

int gpuslice_graph_create(uint32_t card, struct gpuslice_graph **out);

// Its runs go on.
int gpuslice_graph_release(struct gpuslice_graph *graph);

// Tasks are numbered from 0. If one is refused, the graph runs as before.
int gpuslice_graph_add(struct gpuslice_graph *graph, const struct gpuslice_task *task);

// Uninitialised memory, from its first task to its last. Only tasks of the present scope, or within it, may use it.
int gpuslice_graph_temporary(struct gpuslice_graph *graph, size_t size, struct gpuslice_region *out);

// It holds no data, and only orders tasks.
int gpuslice_graph_token(struct gpuslice_graph *graph, struct gpuslice_region *out);

// All of the file, to take parts of.
int gpuslice_graph_file(struct gpuslice_graph *graph, struct gpuslice_file *file, struct gpuslice_region *out);

// Memory of at least this size, which each run gives under this name.
int gpuslice_graph_parameter(struct gpuslice_graph *graph, const char *name, size_t size, struct gpuslice_region *out);

int gpuslice_graph_file_parameter(struct gpuslice_graph *graph, const char *name, struct gpuslice_region *out);

int gpuslice_graph_scalar_parameter(struct gpuslice_graph *graph, const char *name, struct gpuslice_region *out);

int gpuslice_graph_enter_scope(struct gpuslice_graph *graph, const char *name);

int gpuslice_graph_leave_scope(struct gpuslice_graph *graph);

// PTX, a cubin or a fat binary; a HIP code object; or an Ascend binary. It is copied.
int gpuslice_module_load(uint32_t card, const void *image, size_t bytes, struct gpuslice_module **out);

// Compiles CUDA C with NVRTC.
int gpuslice_module_compile(uint32_t card,
                            const char *source,
                            struct gpuslice_entries entries,
                            struct gpuslice_module **out);

int gpuslice_module_kernel(struct gpuslice_module *module, const char *name, struct gpuslice_kernel **out);

int gpuslice_module_release(struct gpuslice_module *module);

// From a CUfunction, as cudaGetFuncBySymbol gives, or a hipFunction_t. It must stay loaded.
int gpuslice_kernel_from_handle(uint32_t card, void *handle, const char *name, struct gpuslice_kernel **out);

int gpuslice_kernel_release(struct gpuslice_kernel *kernel);

// A pool of device memory. Here and below, a maximum of 0 is none.
int gpuslice_pool_create(uint32_t card, size_t initial, size_t maximum, struct gpuslice_resource **out);

// A pool of the upstream's memory.
int gpuslice_pool_create_over(struct gpuslice_resource *upstream,
                              size_t initial,
                              size_t maximum,
                              struct gpuslice_resource **out);

// A pool of page-locked host memory.
int gpuslice_pinned_pool_create(uint32_t card, size_t initial, size_t maximum, struct gpuslice_resource **out);

// The card's one default pool.
int gpuslice_default_pool(uint32_t card, struct gpuslice_resource **out);

// Like gpuslice_deallocate, for a caller that has not kept the size.
int gpuslice_pool_free(struct gpuslice_resource *pool, void *pointer, void *stream);

// Waits for the last uses of all free memory, and gives it back.
int gpuslice_pool_trim(struct gpuslice_resource *pool);

int gpuslice_pool_usage(struct gpuslice_resource *pool, struct gpuslice_usage *out);

int gpuslice_pool_reset_peaks(struct gpuslice_resource *pool);

// A lower maximum takes nothing away until gpuslice_pool_trim.
int gpuslice_pool_set_maximum(struct gpuslice_resource *pool, size_t maximum);

// Lets kernels of another card use the pool's memory.
int gpuslice_pool_share_with(struct gpuslice_resource *pool, uint32_t card);

// Takes any address on any thread, reads nothing there, and makes no context.
int gpuslice_residency_of(const void *pointer, struct gpuslice_residency *out);

// Who can touch all of the pointers. NULL among them limits nobody.
int gpuslice_residency_joint(const void *const *pointers, size_t count, struct gpuslice_residency *out);

// Gives the pointer by which kernels on the card may use the range, or refuses and names the remedy.
int gpuslice_device_view(const void *pointer, size_t bytes, uint32_t card, void **out);

// Of any kind of memory. The CPU does host memory, once it has waited for the stream.
int gpuslice_zero(void *pointer, size_t bytes, void *stream);

// Between any two kinds of memory, in the stream's order.
int gpuslice_copy(void *to, const void *from, size_t bytes, void *stream);

// Has managed memory moved to the card. Any other memory is left alone, and no error is left behind.
int gpuslice_prefetch(const void *pointer, size_t bytes, uint32_t card, void *stream);

// Hands a kernel any input to read: whole and in place if the card of `scratch` can use it there, and otherwise in
// copies of at most `batch` bytes, each a whole number of rows of `row` bytes.
int gpuslice_stage(const void *input,
                   size_t bytes,
                   struct gpuslice_resource *scratch,
                   size_t batch,
                   size_t row,
                   void *stream,
                   gpuslice_kernel_fn kernel,
                   void *user);

// Gives a block that is aligned to 256 bytes, and valid on the stream. 0 bytes give NULL.
int gpuslice_allocate(struct gpuslice_resource *resource, size_t bytes, void *stream, void **out);

// Frees a block, with the size that was asked for, on the stream that used it last. NULL is ignored.
int gpuslice_deallocate(struct gpuslice_resource *resource, void *pointer, size_t bytes, void *stream);

// An alignment above 256 needs the aligned adaptor. The block is freed like any other.
int gpuslice_allocate_aligned(struct gpuslice_resource *resource,
                              size_t bytes,
                              size_t alignment,
                              void *stream,
                              void **out);

// Keeps a block, once it is freed, from being reused until this stream has done all that it was given before the free.
// The stream must exist until then. Only pools, and adaptors over them, support it.
int gpuslice_record_use(struct gpuslice_resource *resource, void *pointer, void *stream);

// The resource goes, and a pool's live blocks with it, once no handle, adaptor, buffer or card refers to it.
int gpuslice_resource_release(struct gpuslice_resource *resource);

int gpuslice_resource_card(struct gpuslice_resource *resource, uint32_t *out);

int gpuslice_resource_kind(struct gpuslice_resource *resource, gpuslice_kind *out);

// Gives NULL if it has none.
int gpuslice_resource_upstream(struct gpuslice_resource *resource, struct gpuslice_resource **out);

// The resource that was set for the card, or else its default pool.
int gpuslice_current_resource(uint32_t card, struct gpuslice_resource **out);

// The card keeps a reference of its own.
int gpuslice_set_current_resource(uint32_t card, struct gpuslice_resource *resource);

// Goes back to the card's default pool.
int gpuslice_reset_current_resource(uint32_t card);

// Takes each block of device, managed or pinned memory from the driver.
int gpuslice_direct_create(uint32_t card, gpuslice_kind kind, struct gpuslice_resource **out);

// Huge pages of the host, registered with the driver.
int gpuslice_huge_pinned_create(uint32_t card, struct gpuslice_resource **out);

// Ordinary host memory, where the card can address it.
int gpuslice_system_create(uint32_t card, struct gpuslice_resource **out);

// The same, advised onto the card as far as that leaves `headroom` bytes free there.
int gpuslice_system_create_with_headroom(uint32_t card, size_t headroom, struct gpuslice_resource **out);

// A new stream-ordered pool of the driver. With NULL for the options, it starts empty and keeps all that it takes.
int gpuslice_async_create(uint32_t card, const struct gpuslice_async_options *options, struct gpuslice_resource **out);

// Uses a cudaMemPool_t or hipMemPool_t of this card and kind, which must outlive the resource.
int gpuslice_async_view(uint32_t card, void *pool, gpuslice_kind kind, struct gpuslice_resource **out);

// The cudaMemPool_t or hipMemPool_t behind an async resource.
int gpuslice_async_pool(struct gpuslice_resource *resource, void **out);

// Takes its memory from two functions, which any thread may call and which must not throw.
int gpuslice_callback_create(uint32_t card,
                             gpuslice_kind kind,
                             gpuslice_allocate_fn allocate,
                             gpuslice_free_fn deallocate,
                             void *user,
                             struct gpuslice_resource **out);

// `depth` is how many runs may be between their submission and the end of their drain.
int gpuslice_runner_create(uint32_t card, size_t depth, struct gpuslice_runner **out);

// Waits for all its runs.
int gpuslice_runner_release(struct gpuslice_runner *runner);

// Waits for room in the pipeline, and returns. All memory of the run must stay until it is done. The settings may be NULL.
int gpuslice_runner_submit(struct gpuslice_runner *runner,
                           struct gpuslice_graph *graph,
                           const struct gpuslice_settings *settings,
                           struct gpuslice_run **out);

// Waits for the end of its drain, and gives its status.
int gpuslice_run_wait(struct gpuslice_run *run);

int gpuslice_run_is_done(struct gpuslice_run *run, bool *out);

// The run goes on.
int gpuslice_run_release(struct gpuslice_run *run);

// Describes the calling thread's last failure, or is empty. The text lasts until that thread's next failure.
const char *gpuslice_last_error(void);

// The library's version, like "0.1.0".
const char *gpuslice_version(void);

// Marks a stream that is never destroyed, so that a pool need not ask the driver for its id. Pass the result
// to gpuslice in place of the stream, and never to the vendor's calls.
void *gpuslice_lasting(void *stream);

// Gives a stream of the vendor that does not wait for the default one.
int gpuslice_stream_create(uint32_t card, void **out);

// For a stream from gpuslice_stream_create. Its work goes on.
int gpuslice_stream_release(void *stream);

int gpuslice_stream_synchronize(uint32_t card, void *stream);

// Has the stream wait for what the event stands for now.
int gpuslice_stream_wait(void *stream, struct gpuslice_event *event);

int gpuslice_stream_pool_create(uint32_t card, size_t size, struct gpuslice_stream_pool **out);

// Lends the pool's streams in turn.
int gpuslice_stream_pool_next(struct gpuslice_stream_pool *streams, void **out);

// Destroys its streams too.
int gpuslice_stream_pool_release(struct gpuslice_stream_pool *streams);

int gpuslice_event_create(uint32_t card, struct gpuslice_event **out);

// From now on the event stands for the work that the stream has been given so far.
int gpuslice_event_record(struct gpuslice_event *event, void *stream);

int gpuslice_event_has_passed(struct gpuslice_event *event, bool *out);

int gpuslice_event_synchronize(struct gpuslice_event *event);

int gpuslice_event_release(struct gpuslice_event *event);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* GPUSLICE_H */
