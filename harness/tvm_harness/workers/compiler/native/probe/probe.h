// What the parts of the probe share. It needs no symbol of TVM's, so it also loads where the
// runtime's symbols are not global.
#include <stdint.h>
#include <tvm/ffi/c_api.h>

#define EXPORTED(name) \
  int __tvm_ffi_##name(void* self, const TVMFFIAny* arguments, int count, TVMFFIAny* result)
#define SHARED __attribute__((visibility("hidden")))

// Every answer is text, which RPC can return. `give_text` ends it, and starts the next one.
SHARED void append(const char* format, ...);
SHARED void append_file(const char* path);
SHARED int give_text(TVMFFIAny* result);
SHARED void discard_text(void);

SHARED int64_t nanoseconds(void);

// These return 0, or the error code that the exported function must return.
SHARED int call(TVMFFIObjectHandle function, const TVMFFIAny* arguments, int count);
SHARED int call_runtime(const char* name, const TVMFFIAny* arguments, int count);
SHARED int wait_for_device(TVMFFIAny device);
// RPC can pass a module, but no function. The caller must release the result.
SHARED int find_function(TVMFFIAny module, const char* name, TVMFFIAny* function);
SHARED void release(TVMFFIAny object);
SHARED int attach_instrument(TVMFFIAny machine, TVMFFIAny library, const char* name);

// How many processes compute on this CUDA device, including this one. Zero if that is unknown.
SHARED unsigned gpu_processes(int device);

// The name under which a virtual machine holds its model with the inputs bound.
#define TIMED "timed"
