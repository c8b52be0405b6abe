// Device queries, and the calls that are trivial because everything runs synchronously.
#include <time.h>

#include "driver.h"

namespace {
// CUDA's numbers for its attributes, and the values of an sm_80.
constexpr struct {
  int attribute, value;
} kAttributes[] = {
    {1, kMaxThreads},  // threads in a block
    {2, kMaxThreads},  // along x
    {3, kMaxThreads},  // along y
    {4, 64},            // along z
    {8, kUsualShared},
    {10, kWarp},
    {12, kRegisters},
    {13, 1000000},  // the clock, in kHz
    {16, 108},      // multiprocessors
    {38, 4 << 20},  // L2 cache
    {75, 8},        // the compute capability
    {76, 0},
};

// The start of cudaDeviceProp, as far as TVM reads it.
struct Properties {
  char name[256], identifiers[32];
  u64 memory;
};

Error lack(const char *call) {
  report("lack", "", "the call %s", call);
  return kNotSupported;
}

Error empty_handle(void **handle) {
  *handle = nullptr;
  return context_error();
}
}  // namespace

extern "C" {
Error cuDriverGetVersion(int *version) {
  *version = is_planted("old-driver") ? 12040 : 13000;
  return kSuccess;
}

Error cuInit(u32) { return start_error(); }

Error cuDeviceGetCount(int *count) {
  *count = is_planted("two-gpus") ? 2 : 1;
  return is_initialised() ? start_error() : kNotInitialised;
}

Error cuDeviceGetPCIBusId(char *bus, int size, int) {
  snprintf(bus, size, "0000:00:00.0");
  return kSuccess;
}

Error cudaGetDeviceCount(int *count) {
  *count = !start_error();
  return start_error();
}

Error cudaGetDevice(int *device) {
  *device = 0;
  return start_error();
}

Error cudaSetDevice(int device) {
  return start_error() ? start_error() : device ? kInvalidDevice : is_planted("busy") ? kBusy : kSuccess;
}

Error cuDeviceGetName(char *name, int size, int) {
  snprintf(name, size, "Emulated GPU");
  return kSuccess;
}

Error cudaGetDeviceProperties(Properties *properties, int) {
  *properties = {"Emulated GPU", {}, memory_size()};
  return start_error();
}

Error cudaDeviceGetAttribute(int *value, int attribute, int) {
  for (auto known : kAttributes) {
    if (known.attribute != attribute) continue;
    *value = known.value;
    return start_error();
  }
  return lack("cudaDeviceGetAttribute, for this attribute");
}

Error cudaStreamCreate(void **stream) { return empty_handle(stream); }
Error cudaStreamCreateWithFlags(void **stream) { return empty_handle(stream); }
Error cudaStreamDestroy() { return kSuccess; }
Error cudaStreamSynchronize() { return capture_error("cudaStreamSynchronize"); }
Error cudaStreamWaitEvent() { return context_error(); }
Error cudaEventSynchronize() { return context_error(); }

Error cudaEventCreate(timespec **event) {
  *event = new timespec();
  return context_error();
}

Error cudaEventDestroy(timespec *event) {
  delete event;
  return kSuccess;
}

Error cudaEventRecord(timespec *event, void *) {
  clock_gettime(CLOCK_MONOTONIC, event);
  return context_error();
}

// This is CPU time, which does not predict the time on a GPU.
Error cudaEventElapsedTime(float *milliseconds, timespec *start, timespec *end) {
  *milliseconds = (end->tv_sec - start->tv_sec) * 1e3 + (end->tv_nsec - start->tv_nsec) / 1e6;
  return context_error();
}

#define LACKING(call) \
  Error call() { return lack(#call); }
LACKING(cudaMemcpyPeerAsync)
LACKING(cuTensorMapEncodeTiled)
}
