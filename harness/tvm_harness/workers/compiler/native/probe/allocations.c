// An instrument for TVM's virtual machine, which notes how many bytes it last asked for.
#include <string.h>

#include "probe.h"

static int64_t latest;

// The call's own arguments follow the first four. They start with the machine, and a shape in bytes.
EXPORTED(note_allocation) {
  if (strcmp(arguments[1].v_c_str, "vm.builtin.alloc_storage") != 0) return 0;
  const TVMFFIShapeCell* shape = (const TVMFFIShapeCell*)(arguments[5].v_obj + 1);
  latest = 1;
  for (size_t axis = 0; axis < shape->size; ++axis) latest *= shape->data[axis];
  return 0;
}

// Takes a virtual machine, and this library.
EXPORTED(watch_allocations) {
  return attach_instrument(arguments[0], arguments[1], "note_allocation");
}

EXPORTED(latest_allocation) {
  append("%lld", (long long)latest);
  return give_text(result);
}
