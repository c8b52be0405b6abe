// Builds the probe's answers, reads the clock, and calls TVM's functions.
#include "probe.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { kLongestPiece = 4096 };
static char* text;
static size_t length, capacity;

static char* room_for_a_piece(void) {
  if (length + kLongestPiece > capacity) {
    capacity = 2 * capacity + 16 * kLongestPiece;
    if (!(text = realloc(text, capacity))) abort();
  }
  return text + length;
}

void append(const char* format, ...) {
  va_list values;
  va_start(values, format);
  int size = vsnprintf(room_for_a_piece(), kLongestPiece, format, values);
  va_end(values);
  length += size < kLongestPiece ? size : kLongestPiece - 1;
}

void append_file(const char* path) {
  FILE* file = fopen(path, "r");
  if (!file) return;
  for (size_t size; (size = fread(room_for_a_piece(), 1, kLongestPiece, file));) length += size;
  fclose(file);
}

void discard_text(void) { length = 0; }

typedef struct {
  TVMFFIObject header;
  TVMFFIByteArray bytes;
  char text[];
} String;

static void delete_string(void* string, int flags) {
  if (flags & kTVMFFIObjectDeleterFlagBitMaskWeak) free(string);
}

int give_text(TVMFFIAny* result) {
  String* string = calloc(1, sizeof(String) + length + 1);
  if (!string) abort();
  if (length) memcpy(string->text, text, length);
  string->bytes = (TVMFFIByteArray){string->text, length};
  // One strong reference in the low half, and the weak one that it implies in the high half.
  string->header.combined_ref_count = (1ULL << 32) | 1;
  string->header.type_index = kTVMFFIStr;
  string->header.deleter = delete_string;
  *result = (TVMFFIAny){.type_index = kTVMFFIStr, .v_obj = &string->header};
  discard_text();
  return 0;
}

int64_t nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

// TVM's runtime sets these when it loads the library, as it does for a compiled model.
void* __tvm_ffi__library_ctx;
int (*__TVMFFIEnvModLookupFromImports)(void* library, const char* name, TVMFFIObjectHandle* found);

static int call_for(TVMFFIObjectHandle function, const TVMFFIAny* arguments, int count,
                    TVMFFIAny* result) {
  TVMFFIFunctionCell* cell = (TVMFFIFunctionCell*)((TVMFFIObject*)function + 1);
  *result = (TVMFFIAny){0};
  return cell->safe_call(function, arguments, count, result);
}

static int call_runtime_for(const char* name, const TVMFFIAny* arguments, int count,
                            TVMFFIAny* result) {
  TVMFFIObjectHandle function;
  int error = __TVMFFIEnvModLookupFromImports(__tvm_ffi__library_ctx, name, &function);
  return error ? error : call_for(function, arguments, count, result);
}

int call(TVMFFIObjectHandle function, const TVMFFIAny* arguments, int count) {
  TVMFFIAny nothing;
  return call_for(function, arguments, count, &nothing);
}

int call_runtime(const char* name, const TVMFFIAny* arguments, int count) {
  TVMFFIAny nothing;
  return call_runtime_for(name, arguments, count, &nothing);
}

int wait_for_device(TVMFFIAny device) {
  if (device.v_device.device_type == kDLCPU) return 0;
  TVMFFIAny arguments[] = {device, {.type_index = kTVMFFIInt}};
  return call_runtime("runtime.Device_StreamSync", arguments, 2);
}

int find_function(TVMFFIAny module, const char* name, TVMFFIAny* function) {
  TVMFFIAny arguments[] = {
      module, {.type_index = kTVMFFIRawStr, .v_c_str = name}, {.type_index = kTVMFFIBool}};
  return call_runtime_for("ffi.ModuleGetFunction", arguments, 3, function);
}

// Weak, like every symbol of TVM's here. Without it, a few bytes leak until the lease ends.
#pragma weak TVMFFIObjectDecRef

void release(TVMFFIAny object) {
  if (TVMFFIObjectDecRef) TVMFFIObjectDecRef(object.v_obj);
}

int attach_instrument(TVMFFIAny machine, TVMFFIAny library, const char* name) {
  TVMFFIAny setter, instrument;
  int error = find_function(machine, "set_instrument", &setter);
  if (error || (error = find_function(library, name, &instrument))) return error;
  error = call(setter.v_obj, &instrument, 1);
  release(setter), release(instrument);
  return error;
}
