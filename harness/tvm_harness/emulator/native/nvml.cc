// The calls of NVML that the harness and PyTorch make. They do not initialise the driver.
#include "driver.h"

extern "C" {
int nvmlInit() { return 0; }
int nvmlInit_v2() { return 0; }

int nvmlDeviceGetCount_v2(u32 *count) {
  *count = !is_planted("no-device");
  return 0;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *bus, const void **gpu) {
  *gpu = "the emulated GPU";
  return 0;
}

int nvmlDeviceGetComputeRunningProcesses_v3(void *, u32 *count, void *) {
  *count = 1 + is_planted("shared");
  return 0;
}
}
