// Returns facts about a device that TVM's runtime does not provide.
#include <string.h>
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

// Weak, so that this library still loads where the runtime's symbols are not global.
#pragma weak TVMFFIGetTypeInfo

// A module's imports. An executable's kernels are in the first, and can be timed only through it.
EXPORTED(imports) {
  const TVMFFITypeInfo* type = TVMFFIGetTypeInfo ? TVMFFIGetTypeInfo(kTVMFFIModule) : NULL;
  for (int i = 0; type && i < type->num_fields; ++i) {
    const TVMFFIFieldInfo* field = &type->fields[i];
    if (strncmp(field->name.data, "imports", 7) == 0) {
      return field->getter((char*)arguments[0].v_obj + field->offset, result);
    }
  }
  return 0;
}
