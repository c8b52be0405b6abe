// Declarations shared by the parts of the emulated driver. It needs none of CUDA's headers.
#pragma once
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "abi.h"

// CUDA's driver and its runtime use the same numbers.
enum Error {
  kSuccess = 0,
  kInvalidValue = 1,
  kOutOfMemory = 2,
  kNotInitialised = 3,
  kOldDriver = 35,
  kBusy = 46,
  kNoDevice = 100,
  kInvalidDevice = 101,
  kInvalidImage = 200,
  kUncorrectable = 214,
  kNotFound = 500,
  kIllegalAddress = 700,
  kOutOfResources = 701,
  kMisaligned = 716,
  kLaunchFailed = 719,
  kNotSupported = 801,
  kNotWhileCapturing = 900,
};

constexpr u32 kWarp = 32, kMaxThreads = 1024, kUsualShared = 48 << 10, kRegisters = 1 << 16;
// The content of uninitialised memory. As a float it is large and finite.
constexpr int kGarbage = 0x55;

// copies.cc
void forget_copies();
// Whether an asynchronous copy to these bytes of shared memory has not been waited for.
bool is_being_copied(u64 address, u32 size);

// errors.cc

#define FORMATTED(place) __attribute__((format(printf, place, place + 1)))
const char *setting(const char *name);
bool is_planted(const char *fault);
// Reports to the harness, once for each kind and kernel.
FORMATTED(3) void report(const char *kind, const char *kernel, const char *format, ...);
// As on a GPU, a kernel's error is returned by a later call, and by all calls after it.
extern Error sticky;
// These two initialise the driver. As on a GPU, a child that is forked after that cannot use it.
Error start_error();
Error context_error();
bool is_initialised();

// graphs.cc
struct Launch {
  u32 grid[3], block[3], shared;
  void *stream;
  const struct LaunchAttribute *attributes;
  u32 attribute_count;
};
// Runs the kernel, or adds it to the graph that is being captured.
void submit(const Kernel *, const Launch &, bool starts_early, void **parameters);
// For a call that needs the results of earlier kernels, which a capture does not compute.
Error capture_error(const char *call);

// memory.cc

u64 memory_size();
// Gives the kernel's variables their memory.
void enter_kernel(const Kernel *, u32 threads, u32 dynamic_shared);
void enter_block();
void leave_kernel();

// numbers.cc

void flush_subnormals(bool);

// threads.cc

struct Running {
  const Kernel *kernel;
  const Thread *thread;
  u32 index;
  // It increases with each block and each barrier. `block_phase` is the block's first.
  u32 phase, block_phase;
  // How many threads have waited for the kernels before this one.
  u64 waited;
};
extern Running running;
void run_grid(const Kernel *, const u32 grid[3], const u32 block[3], void **parameters);
// Reports what the running thread did. After an error, the kernel ends.
void remark(const char *kind, const char *what);
[[noreturn]] void abandon(Error, const char *what);
