// Measures how fast a CPU can multiply and add, and copy memory, on the threads of TVM's runtime.
#include <stdlib.h>
#include <string.h>

#include "probe.h"

typedef struct {
  void* barrier;
  int32_t tasks;
} TaskGroup;
typedef int (*Task)(int number, TaskGroup* group, void* data);
// TVM's runtime sets this when it loads the library.
int (*__TVMBackendParallelLaunch)(Task task, void* data, int tasks);

enum { kSteps = 1 << 20, kCopyBytes = 64 << 20 };
// Long enough to outlast a short burst of work by another user of the core.
enum { kLeastTries = 4, kLeastNanoseconds = 250 * 1000 * 1000 };
static volatile float factor = 0.5f, sink;

// Enough independent sums to fill the pipelines, and few enough to stay in registers.
#ifdef __aarch64__
#define SUMS 24
#else
#define SUMS 12
#endif

// Defines a function that returns how many operations it did.
#define MULTIPLY_AND_ADD(name, lanes)                                          \
  static double name(void) {                                                   \
    typedef float Vector __attribute__((vector_size(4 * lanes)));              \
    Vector sums[SUMS], scale = (Vector){0} + factor;                           \
    for (int i = 0; i < SUMS; ++i) sums[i] = scale + factor * i;               \
    for (int step = 0; step < kSteps; ++step) {                                \
      _Pragma("GCC unroll 24") for (int i = 0; i < SUMS; ++i) {                \
        sums[i] = sums[i] * scale + scale;                                     \
      }                                                                        \
    }                                                                          \
    for (int i = 0; i < SUMS; ++i) scale += sums[i];                           \
    for (int lane = 0; lane < lanes; ++lane) sink = scale[lane];               \
    return 2.0 * lanes * SUMS * kSteps;                                        \
  }

MULTIPLY_AND_ADD(with_four_lanes, 4)
#ifdef __x86_64__
__attribute__((target("avx2,fma"))) MULTIPLY_AND_ADD(with_avx2, 8)
__attribute__((target("avx512f"))) MULTIPLY_AND_ADD(with_avx512, 16)
#endif

static int compute(int number, TaskGroup* group, void* operations) {
  double (*widest)(void) = with_four_lanes;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) widest = with_avx2;
  if (__builtin_cpu_supports("avx512f")) widest = with_avx512;
#endif
  double done = widest();
  if (number == 0) *(double*)operations = done * group->tasks;
  return 0;
}

static int copy(int number, TaskGroup* group, void* memory) {
  size_t size = kCopyBytes / group->tasks;
  char* from = (char*)memory + number * size;
  memcpy(from + kCopyBytes, from, size);
  return 0;
}

static double fastest_seconds(Task task, void* data) {
  int64_t least = INT64_MAX, end = nanoseconds() + kLeastNanoseconds;
  for (int i = 0; i < kLeastTries || nanoseconds() < end; ++i) {
    int64_t start = nanoseconds();
    __TVMBackendParallelLaunch(task, data, 0);
    int64_t taken = nanoseconds() - start;
    if (taken < least) least = taken;
  }
  return least / 1e9;
}

// Gives float32 operations a second, and bytes read and written a second. Or nothing, if it cannot.
EXPORTED(peaks) {
  char* memory = __TVMBackendParallelLaunch ? malloc(2 * kCopyBytes) : NULL;
  if (memory) {
    memset(memory, 1, 2 * kCopyBytes);
    double operations = 0, seconds = fastest_seconds(compute, &operations);
    append("%g %g", operations / seconds, 2 * kCopyBytes / fastest_seconds(copy, memory));
    free(memory);
  }
  return give_text(result);
}
