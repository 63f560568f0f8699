// Fills a managed variable of 512 MiB, which no allocation call names, then 256 MiB from cudaMallocManaged. Prints the
// first error, then the MiB in use: with the variable, with both, after the free, and after a reset of the device.
#include <cstdio>

__managed__ unsigned variable[128 << 20];

__global__ void fill(unsigned* values) { (values ?: variable)[blockIdx.x * 1024 + threadIdx.x] = 1; }

int measure(size_t* used) {
  size_t free = 0, total = 0;
  int status = cudaGetLastError() ?: cudaDeviceSynchronize() ?: cudaMemGetInfo(&free, &total);
  *used = (total - free) >> 20;
  return status;
}

int main() {
  size_t used[4] = {};
  unsigned* allocated;
  fill<<<128 << 10, 1024>>>(nullptr);
  int status = measure(used) ?: cudaMallocManaged(&allocated, 256 << 20);
  if (!status) fill<<<64 << 10, 1024>>>(allocated);
  status = status ?: measure(used + 1) ?: cudaFree(allocated) ?: measure(used + 2);
  status = status ?: cudaDeviceReset() ?: measure(used + 3);
  printf("%d %zu %zu %zu %zu\n", status, used[0], used[1], used[2], used[3]);
}
