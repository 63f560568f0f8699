// The tenant's commands about GPU work.

static const char kernels_text[] = {
#include "kernels.inc"
};

// One context with what the commands need in it. The second is made only when asked for.
static struct place { u64 context, spin, increment, await_word, streams[2], words; } places[2], *const here = places;
static u64 spin_graph, spin_graph_length;

static int forget_kernels(void) { return memset(places, 0, sizeof places), spin_graph = 0; }

static int furnish(struct place* place) {
  u64 module;
  if (place->spin) return 0;
  TRY(cu(ModuleLoadData)(&module, kernels_text));
  TRY(cu(ModuleGetFunction)(&place->spin, module, "spin"));
  TRY(cu(ModuleGetFunction)(&place->increment, module, "increment"));
  TRY(cu(ModuleGetFunction)(&place->await_word, module, "await_word"));
  TRY(cu(StreamCreate)(&place->streams[0], 1) ?: cu(StreamCreate)(&place->streams[1], 1));
  return cu(MemAlloc)(&place->words, (u64)64);
}

static int run(u64 function, u64 stream, u64 first, u64 second) {
  return cu(LaunchKernel)(function, 1, 1, 1, 1, 1, 1, 0, stream, (void*[]){&first, &second}, NONE);
}

static int read_word(u64 at) {
  unsigned word;
  TRY(wait_for_context() ?: cu(MemcpyDtoH)(&word, at, sizeof word));
  return SAY("%u", word), 0;
}

static int clear_words(void) { return furnish(here) ?: cu(MemsetD8)(here->words, 0, (u64)64) ?: wait_for_context(); }

static int synchronize(void) {
  u64 popped;
  if (places[1].context) TRY(cu(CtxPushCurrent)(places[1].context) ?: wait_for_context() ?: cu(CtxPopCurrent)(&popped));
  return wait_for_context();
}

static void* spin_on_own_stream(void* length) {
  return (void*)(long)(cu(CtxSetCurrent)(primary) ?: run(here->spin, 2, (u64)length, 0) ?: cu(StreamSynchronize)((u64)2));
}

static int spin_in_graph(u64 length) {
  u64 graph;
  if (!spin_graph || spin_graph_length != length) {
    TRY(cu(StreamBeginCapture)(here->streams[0], 0));
    for (int part = 0; part < 4; part++) TRY(run(here->spin, here->streams[0], length / 4, 0));
    TRY(cu(StreamEndCapture)(here->streams[0], &graph) ?: cu(GraphInstantiateWithFlags)(&spin_graph, graph, NONE));
    spin_graph_length = length;
  }
  return cu(GraphLaunch)(spin_graph, here->streams[0]);
}

// Puts work on the card by one entry point. Only kernels have a length.
static int launch(const char* entry, u64 length) {
  u64 popped;
  pthread_t thread;
  void* status;
  struct { unsigned grid[3], block[3], shared; u64 stream, attributes, count; } config = {{1, 1, 1}, {1, 1, 1}};
  TRY(furnish(here));
  if (IS(entry, "kernel")) return run(here->spin, 0, length, 0);
  if (IS(entry, "flood")) {
    for (int count = 0; count < 300; count++) TRY(run(here->spin, 0, 0, 0));
    return run(here->spin, 0, length, 0);
  }
  if (IS(entry, "stream")) return run(here->spin, here->streams[1], length, 0);
  if (IS(entry, "configured")) return cu(LaunchKernelEx)(&config, here->spin, (void*[]){&length}, NONE);
  if (IS(entry, "cooperative")) return cu(LaunchCooperativeKernel)(here->spin, 1, 1, 1, 1, 1, 1, 0, NONE, (void*[]){&length});
  if (IS(entry, "graph")) return spin_in_graph(length);
  if (IS(entry, "copy")) return cu(MemcpyDtoDAsync)(here->words, here->words + 32, (u64)32, NONE);
  if (IS(entry, "upload")) return cu(MemcpyHtoD)(here->words, &length, sizeof length);
  if (IS(entry, "fill")) return cu(MemsetD32Async)(here->words, 0, (u64)8, NONE);
  if (IS(entry, "thread")) {
    pthread_create(&thread, 0, spin_on_own_stream, (void*)length);
    return pthread_join(thread, &status), (long)status;
  }
  if (IS(entry, "context")) {
    TRY(places[1].context ? cu(CtxPushCurrent)(places[1].context) : create_context(&places[1].context, device));
    return furnish(&places[1]) ?: run(places[1].spin, 0, length, 0) ?: cu(CtxPopCurrent)(&popped);
  }
  return -1;
}

// Replies with the kernels' time in percent of all. It synchronizes after each `batch` of them.
static int keep_busy(const char* entry, u64 length, u64 count, u64 batch) {
  u64 start = now();
  for (u64 done = 1; done <= count; done++) TRY(launch(entry, length) ?: done % batch ? 0 : synchronize());
  TRY(synchronize());
  return SAY("%lu", 100 * length * count / (now() - start)), 0;
}

// The same for a time, with four launches to a batch.
static int work_for(const char* entry, u64 length, u64 time) {
  u64 start = now(), count = 0;
  while (now() - start < time) TRY(launch(entry, length) ?: ++count % 4 ? 0 : synchronize());
  TRY(synchronize());
  return SAY("%lu", 100 * length * count / (now() - start)), 0;
}

// Replies with the median time in µs of 2 ms requests that come at random.
static int serve(void) {
  u64 times[41];
  for (int count = 0; count < 41; count++) {
    usleep(2000 + rand() % 20000);
    u64 start = now();
    TRY(launch("kernel", 2 * MS) ?: synchronize());
    u64 time = now() - start;
    int at = count;
    for (; at && times[at - 1] > time; at--) times[at] = times[at - 1];
    times[at] = time;
  }
  return SAY("%lu", times[20] / 1000), 0;
}

// Replies with the status of an event behind a 50 ms kernel, its time in ms, and a word that two streams set in order.
static int order_by_event(void) {
  u64 start, end, first, second;
  float milliseconds;
  TRY(clear_words() ?: cu(EventCreate)(&start, 0) ?: cu(EventCreate)(&end, 0));
  first = here->streams[0], second = here->streams[1];
  TRY(cu(EventRecord)(start, first) ?: run(here->spin, first, 50 * MS, 0));
  TRY(cu(MemsetD32Async)(here->words, 40, (u64)1, first) ?: cu(EventRecord)(end, first));
  SAY("%d", cu(EventQuery)(end));
  TRY(cu(StreamWaitEvent)(second, end, 0) ?: run(here->increment, second, here->words, 0));
  TRY(wait_for_context() ?: cu(EventElapsedTime)(&milliseconds, start, end));
  return SAY("%.0f", milliseconds), read_word(here->words);
}

// Captures 20 increments while earlier and later work runs on other streams, and replays them three times.
static int capture_beside_work(int mode) {
  u64 graph, ready, stream;
  TRY(clear_words());
  TRY(run(here->spin, stream = here->streams[0], 30 * MS, 0) ?: run(here->spin, 0, 30 * MS, 0));
  TRY(cu(StreamBeginCapture)(stream, mode));
  for (int round = 0; round < 20; round++) {
    TRY(run(here->increment, stream, here->words, 0) ?: run(here->spin, here->streams[1], MS, 0));
    usleep(500);
  }
  TRY(cu(StreamEndCapture)(stream, &graph) ?: cu(GraphInstantiateWithFlags)(&ready, graph, NONE));
  for (int round = 0; round < 3; round++) TRY(cu(GraphLaunch)(ready, stream));
  return read_word(here->words);
}

// One kernel waits up to 10 s for another that is launched much later. Replies with 1 if they met.
static int rendezvous(const char* between_on, u64 between) {
  TRY(clear_words());
  TRY(run(here->await_word, here->streams[0], here->words, 10000 * MS));
  usleep(150000);
  while (between--) TRY(run(here->spin, here->streams[IS(between_on, "other")], 1000, 0));
  TRY(run(here->increment, here->streams[1], here->words, 0));
  return read_word(here->words + 4);
}

// One of two ranks that work, then wait for each other in the memory last taken. Replies with the number of meetings.
static int be_rank(u64 rank, u64 rounds) {
  static unsigned seen[4 * 1024];
  u64 base = latest()->handle, met = 0;
  TRY(furnish(here));
  for (u64 round = 0; round < rounds; round++) {
    for (u64 part = 0; part < 2 + 6 * rank; part++) TRY(run(here->spin, 0, MS / 2, 0));
    TRY(run(here->increment, 0, base + 16 * round + 8 * !rank, 0));
    TRY(run(here->await_word, 0, base + 16 * round + 8 * rank, 5000 * MS));
  }
  TRY(cu(MemcpyDtoH)(seen, base, 16 * rounds));
  for (u64 round = 0; round < rounds; round++) met += seen[4 * round + 2 * rank + 1];
  return SAY("%lu", met), 0;
}

// Gives each of many streams one kernel, or else 100 increments, and destroys it while they may still be queued.
static int use_many_streams(u64 count, u64 length) {
  u64 stream;
  TRY(clear_words());
  while (count--) {
    TRY(cu(StreamCreate)(&stream, 1));
    if (length) TRY(run(here->spin, stream, length, 0));
    for (int round = 0; round < 100 && !length; round++) TRY(run(here->increment, stream, here->words, 0));
    TRY(cu(StreamDestroy)(stream));
  }
  return read_word(here->words);
}
