// A plain runtime-API program, with nvcc's default static libcudart. Prints a checksum, the card's size in MiB, the
// status of a request for all of it, and the percentage of the time in which its kernels ran.
#include <chrono>
#include <cstdio>

__global__ void stir(unsigned* values, unsigned long long* busy) {
  unsigned long long start, now;
  asm volatile("mov.u64 %0, %globaltimer;" : "=l"(start));
  values[threadIdx.x] = values[threadIdx.x] * 31 + threadIdx.x;
  do asm volatile("mov.u64 %0, %globaltimer;" : "=l"(now));
  while (now - start < 2000000);
  if (threadIdx.x == 0) *busy += now - start;
}

int main() {
  cudaDeviceProp card;
  unsigned *values, checksum;
  unsigned long long *busy, nanoseconds;
  void* everything;
  if (cudaGetDeviceProperties(&card, 0) || cudaMalloc(&values, 128) || cudaMalloc(&busy, 8)) return 1;
  int refusal = cudaMalloc(&everything, card.totalGlobalMem);
  if (cudaMemset(values, 1, 128) || cudaMemset(busy, 0, 8) || cudaDeviceSynchronize()) return 1;
  auto start = std::chrono::steady_clock::now();
  for (int round = 0; round < 300; round++) stir<<<1, 32>>>(values, busy);
  if (cudaMemcpy(&checksum, values + 31, 4, cudaMemcpyDeviceToHost)) return 1;
  std::chrono::nanoseconds elapsed = std::chrono::steady_clock::now() - start;
  if (cudaMemcpy(&nanoseconds, busy, 8, cudaMemcpyDeviceToHost)) return 1;
  printf("%u %zu %d %llu\n", checksum, card.totalGlobalMem >> 20, refusal, 100 * nanoseconds / elapsed.count());
  return cudaDeviceReset();
}
