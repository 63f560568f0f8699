// The resident kernel. program.rs describes its code, and launch/resident.rs its state.
//
// Jobs are numbered so that each comes after those that it waits for. A block draws the next number, fetches that job
// while it waits, runs it and raises its flag. So it waits only for jobs that running blocks have drawn, and any number
// of blocks will do. At the deadline, blocks stop drawing and waiting, and the next launch goes on from the first job
// that was left. The first job of a launch waits for nothing, so each launch gets somewhere.
namespace gpuslice {

constexpr unsigned JOB_WORDS = 256, IS_CALL = 1u << 31, TASK_BITS = 24, FLAG_STRIDE = 8, STOPPED = 1u << 31;

struct Control {
  unsigned drawn, remaining, departed;
};

struct Record {
  Word start, end, worker;
};

__device__ __forceinline__ Word now() {
  Word nanoseconds;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
  return nanoseconds;
}

__device__ __forceinline__ bool is_raised(const unsigned* flag) {
  unsigned value;
  asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(value) : "l"(flag) : "memory");
  return value;
}

__device__ __forceinline__ void raise(unsigned* flag) {
  asm volatile("st.release.gpu.global.u32 [%0], 1;" : : "l"(flag) : "memory");
}

// Tells whether the deadline came first.
__device__ __forceinline__ bool gives_up_on(const unsigned* flag, Word deadline) {
  for (unsigned tries = 1; !is_raised(flag); tries++) {
    if (tries % 32 == 0 && now() > deadline) return true;
  }
  return false;
}

// Lets no block draw again, and has the next launch start no later than `left`.
__device__ void stop(Control* control, unsigned first, unsigned jobs, unsigned left) {
  left = min(left, first + atomicOr(&control->drawn, STOPPED));
  if (left < jobs) atomicMax(&control->remaining, jobs - left);
}

}  // namespace gpuslice

extern "C" __global__ void __launch_bounds__(GPUSLICE_THREADS)
    gpuslice_resident(const unsigned* starts, const unsigned* code, const gpuslice::Word* values, unsigned* flags,
                      gpuslice::Control* control, gpuslice::Record* records, unsigned* report, unsigned first,
                      unsigned jobs, gpuslice::Word nanoseconds) {
  __shared__ gpuslice::Word words[gpuslice::JOB_WORDS];
  __shared__ unsigned drawn;
  const gpuslice::Word deadline = gpuslice::now() + nanoseconds;
  const bool leads = threadIdx.x == 0;
  for (bool is_first = true;; is_first = false) {
    if (leads) {
      if (!is_first && gpuslice::now() > deadline) gpuslice::stop(control, first, jobs, jobs);
      drawn = first + atomicAdd(&control->drawn, 1);
    }
    __syncthreads();
    const unsigned job = drawn;
    if (job >= jobs) break;
    unsigned* flag = flags + job * gpuslice::FLAG_STRIDE;
    const unsigned* waits = code + starts[job] + 2;
    const unsigned wait_count = waits[-2], word_count = waits[-1];
    // An earlier launch may have done it.
    if (first && __syncthreads_or(leads && gpuslice::is_raised(flag))) continue;

    for (unsigned at = threadIdx.x; at < word_count; at += GPUSLICE_THREADS) {
      const unsigned word = waits[wait_count + at];
      words[at] = word & gpuslice::IS_CALL ? word ^ gpuslice::IS_CALL : values[word];
    }
    bool is_late = false;
    for (unsigned at = threadIdx.x; at < wait_count && !is_late; at += GPUSLICE_THREADS) {
      is_late = gpuslice::gives_up_on(flags + waits[at] * gpuslice::FLAG_STRIDE, deadline);
    }
    if (__syncthreads_or(is_late)) {
      if (leads) gpuslice::stop(control, first, jobs, job);
      break;
    }
    for (unsigned at = 0; at < word_count;) {
      const unsigned call = words[at];
      const gpuslice::Word start = records && leads ? gpuslice::now() : 0;
      at += 1 + gpuslice_run(call >> gpuslice::TASK_BITS, words + at + 1);
      __syncthreads();
      if (records && leads) records[call % (1 << gpuslice::TASK_BITS)] = {start, gpuslice::now(), blockIdx.x};
    }
    if (leads) gpuslice::raise(flag);
  }
  if (!leads) return;
  __threadfence();
  if (atomicAdd(&control->departed, 1) == gridDim.x - 1) {
    __threadfence();
    *report = atomicExch(&control->remaining, 0);
    control->drawn = control->departed = 0;
  }
}
