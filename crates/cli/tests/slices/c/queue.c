// Asks the simulated kernel driver for a queue on its first card, with no HIP, as OpenCL would.
#include <fcntl.h>
#include <stdlib.h>
#include <sys/ioctl.h>

int main(void) {
  unsigned asked[22] = {[9] = 1000003};
  return ioctl(open(getenv("GPUSLICE_SIM"), O_RDONLY), 0xc0584b02, asked) != 0;
}
