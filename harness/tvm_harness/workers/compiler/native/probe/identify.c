// Returns facts about a device that TVM's runtime does not provide.
#include <sys/utsname.h>

#include "probe.h"

// The machine's name, then /proc/cpuinfo.
EXPORTED(identify) {
  struct utsname system;
  append("%s\n", uname(&system) == 0 ? system.machine : "");
  append_file("/proc/cpuinfo");
  return give_text(result);
}

// Only glibc has this. Freed memory that the heap keeps would count as used, and hide later growth.
int malloc_trim(size_t) __attribute__((weak));

EXPORTED(status) {
  if (malloc_trim) malloc_trim(0);
  append_file("/proc/self/status");
  return give_text(result);
}
