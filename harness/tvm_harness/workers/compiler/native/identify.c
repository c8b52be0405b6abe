// Runs on a device, and returns facts that TVM's RPC server does not provide.

#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>
#include <tvm/ffi/c_api.h>

static char text[1 << 20];

static int give_with_file(size_t length, const char* path, TVMFFIAny* result) {
  FILE* file = fopen(path, "r");
  if (file) {
    length += fread(text + length, 1, sizeof text - length - 1, file);
    fclose(file);
  }
  text[length] = 0;
  result->type_index = kTVMFFIRawStr;
  result->v_c_str = text;
  return 0;
}

// The machine's name, then /proc/cpuinfo.
int __tvm_ffi_identify(void* self, const TVMFFIAny* arguments, int count, TVMFFIAny* result) {
  struct utsname system;
  size_t length = snprintf(text, sizeof text, "%s\n", uname(&system) == 0 ? system.machine : "");
  return give_with_file(length, "/proc/cpuinfo", result);
}

int __tvm_ffi_status(void* self, const TVMFFIAny* arguments, int count, TVMFFIAny* result) {
  return give_with_file(0, "/proc/self/status", result);
}

// Weak, so that this library still loads where the runtime's symbols are not global.
#pragma weak TVMFFIGetTypeInfo

// A module's imports. An executable's kernels are in the first, and can be timed only through it.
int __tvm_ffi_imports(void* self, const TVMFFIAny* arguments, int count, TVMFFIAny* result) {
  const TVMFFITypeInfo* type = TVMFFIGetTypeInfo ? TVMFFIGetTypeInfo(kTVMFFIModule) : NULL;
  for (int i = 0; type && i < type->num_fields; ++i) {
    const TVMFFIFieldInfo* field = &type->fields[i];
    if (strncmp(field->name.data, "imports", 7) == 0) {
      return field->getter((char*)arguments[0].v_obj + field->offset, result);
    }
  }
  return 0;
}
