// Times a model on the device. TVM's own evaluator always starts with an untimed run, which
// doubles the cost of a slow model's sample.
#include <stdio.h>
#include <time.h>

#include "probe.h"

// Zero if the system does not have the file, or hides it.
static long long number_in(const char* path, const char* format) {
  long long number = 0;
  FILE* file = fopen(path, "r");
  if (!file) return 0;
  if (fscanf(file, format, &number) != 1) number = 0;
  fclose(file);
  return number;
}

static long long waited_for_a_core(void) {
  return number_in("/proc/thread-self/schedstat", "%*s %lld");
}

// A latency includes the wait for the results, so one run on a GPU never overlaps the next.
static int run(TVMFFIAny model, TVMFFIAny device, int64_t runs) {
  for (int64_t i = 0; i < runs; ++i) {
    int error = call(model.v_obj, NULL, 0);
    if (error || (error = wait_for_device(device))) return error;
  }
  return 0;
}

// Takes the virtual machine, the device, the warm-up runs, the runs in a sample, and the number of
// samples. Gives the nanoseconds of each sample, the nanoseconds that this thread waited for a
// core, how many of the system's threads were runnable at the end, and the GPU's processes.
EXPORTED(sample) {
  TVMFFIAny model, device = arguments[1];
  int error = find_function(arguments[0], TIMED, &model);
  if (error) return error;
  error = run(model, device, arguments[2].v_int64);
  long long waited = waited_for_a_core();
  for (int64_t i = 0; !error && i < arguments[4].v_int64; ++i) {
    int64_t start = nanoseconds();
    error = run(model, device, arguments[3].v_int64);
    append("%lld ", (long long)(nanoseconds() - start));
  }
  append("%lld ", waited_for_a_core() - waited);
  append("%lld ", number_in("/proc/loadavg", "%*s %*s %*s %lld"));
  append("%u", device.v_device.device_type == kDLCUDA ? gpu_processes(device.v_device.device_id) : 0);
  release(model);
  if (error) discard_text();
  return error ? error : give_text(result);
}

// TVM's threads spin for a while after a kernel, and would slow down whatever is timed next.
EXPORTED(wait_until_idle) {
  const struct timespec pause = {0, 5000000};
  for (int i = 0; i < 200; ++i) {
    clock_t before = clock();
    nanosleep(&pause, NULL);
    if (clock() - before < CLOCKS_PER_SEC / 5000) break;
  }
  return 0;
}
