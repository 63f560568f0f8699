// With examples/cholesky.cu, the bodies of the tasks in tasks.cu.
__device__ void average(float* out, const float* a, const float* b, const float* c) {
  out[threadIdx.x] = (a[threadIdx.x] + b[threadIdx.x] + c[threadIdx.x]) / 3;
}

template <int MICROSECONDS> __device__ void linger(float* out, const float* a, const float* b) {
  unsigned long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  out[threadIdx.x] = (a[threadIdx.x] + b[threadIdx.x]) / 2;
  do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  while (now - start < MICROSECONDS * 1000);
}
