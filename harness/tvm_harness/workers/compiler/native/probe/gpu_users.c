// Asks NVML who else uses a GPU. It counts processes, because a container has other process ids.
#include <dlfcn.h>

#include "probe.h"

enum { kMostProcesses = 1024 };
// NVML takes milliseconds to answer, and a sample can be shorter than that.
static const int64_t kNanosecondsBetweenQuestions = 200000000;

typedef struct {
  unsigned id;
  unsigned long long bytes;
  unsigned instances[2];
} Process;

static int (*list_processes)(void* gpu, unsigned* count, Process* processes);

// CUDA and NVML number the GPUs differently, so the bus identifies it.
static void* find_gpu(int device) {
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY);
  void* nvml = dlopen("libnvidia-ml.so.1", RTLD_LAZY);
  if (!driver || !nvml) return NULL;
  int (*get_bus)(char*, int, int) = dlsym(driver, "cuDeviceGetPCIBusId");
  int (*start)(void) = dlsym(nvml, "nvmlInit_v2");
  int (*get_gpu)(const char*, void**) = dlsym(nvml, "nvmlDeviceGetHandleByPciBusId_v2");
  list_processes = dlsym(nvml, "nvmlDeviceGetComputeRunningProcesses_v3");
  if (!get_bus || !start || !get_gpu || !list_processes) return NULL;
  char bus[32];
  void* gpu;
  return get_bus(bus, sizeof bus, device) || start() || get_gpu(bus, &gpu) ? NULL : gpu;
}

unsigned gpu_processes(int device) {
  static Process processes[kMostProcesses];
  static void* gpu;
  static int64_t asked;
  static unsigned count;
  if (!asked) {
    gpu = find_gpu(device);
  } else if (nanoseconds() - asked < kNanosecondsBetweenQuestions) {
    return count;
  }
  count = kMostProcesses;
  if (!gpu || list_processes(gpu, &count, processes)) count = 0;
  asked = nanoseconds();
  return count;
}
