// An instrument for TVM's virtual machine, which times each call inside a real run. It can also
// summarise the tensors of each call, which tells which ONNX nodes the call computes.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "probe.h"

static TVMFFIAny device;
static int has_values, is_innermost, allocations;
static int64_t started;

static double from_half(uint16_t bits) {
  int exponent = bits >> 10 & 31, fraction = bits & 1023;
  double size = (exponent ? (1024.0 + fraction) * (1 << (exponent - 1)) : fraction) / (1 << 24);
  return exponent == 31 ? NAN : bits >> 15 ? -size : size;
}

static double element(const void* data, DLDataType type, int64_t i) {
#define AT(T) ((const T*)data)[i]
  if (type.code == kDLFloat) {
    return type.bits == 32 ? AT(float) : type.bits == 64 ? AT(double) : from_half(AT(uint16_t));
  }
  if (type.code == kDLBfloat) {
    union { uint32_t bits; float value; } wide = {(uint32_t)AT(uint16_t) << 16};
    return wide.value;
  }
  int is_signed = type.code == kDLInt;
  if (type.bits <= 8) return is_signed ? (double)AT(int8_t) : (double)AT(uint8_t);
  if (type.bits == 16) return is_signed ? (double)AT(int16_t) : (double)AT(uint16_t);
  if (type.bits == 32) return is_signed ? (double)AT(int32_t) : (double)AT(uint32_t);
  return is_signed ? (double)AT(int64_t) : (double)AT(uint64_t);
}

// Its address, whether it is a 16-bit float, three sums of its finite values, and its shape.
static int summarise(TVMFFIAny argument) {
  const DLTensor* tensor = (const DLTensor*)(argument.v_obj + 1);
  DLDataType type = tensor->dtype;
  const char* address = (const char*)tensor->data + tensor->byte_offset;
  int64_t size = type.bits >= 8 || type.bits == 1;  // packed types are not read
  for (int axis = 0; axis < tensor->ndim; ++axis) size *= tensor->shape[axis];
  char* copy = NULL;
  int error = 0;
  if (size && tensor->device.device_type != kDLCPU) {
    int64_t bytes = size * ((type.bits + 7) / 8);
    if (!(copy = malloc(bytes))) abort();
    TVMFFIAny arguments[] = {argument,
                             {.type_index = kTVMFFIOpaquePtr, .v_ptr = copy},
                             {.type_index = kTVMFFIInt, .v_int64 = bytes}};
    error = call_runtime("runtime.TVMTensorCopyToBytes", arguments, 3);
  }
  double sum = 0, magnitudes = 0, squares = 0;
  for (int64_t i = 0; !error && i < size; ++i) {
    double value = element(copy ? copy : address, type, i);
    if (!(fabs(value) < 1e100)) continue;
    sum += value, magnitudes += fabs(value), squares += value * value;
  }
  free(copy);
  int is_half = type.bits == 16 && (type.code == kDLFloat || type.code == kDLBfloat);
  append("\t%p %d %.17g %.17g %.17g", address, is_half, sum, magnitudes, squares);
  for (int axis = 0; axis < tensor->ndim; ++axis) append(" %lld", (long long)tensor->shape[axis]);
  return error;
}

// The machine calls this before and after each call, with the function, its name, whether the call
// is still to come, its result and its arguments. A kernel's outputs are allocated just before it.
EXPORTED(time_call) {
  const char* name = arguments[1].v_c_str;
  int is_before = arguments[2].v_int64;
  if (strncmp(name, "vm.builtin.", 11) == 0) {
    allocations += is_before && strcmp(name + 11, "alloc_tensor") == 0;
    is_innermost = 0;
    return 0;
  }
  int error = wait_for_device(device);
  if (is_before) {
    is_innermost = 1;
    started = nanoseconds();
  } else if (is_innermost) {
    // A function of the runtime, such as the one for NonZero, returns its output instead.
    int has_result = arguments[3].type_index == kTVMFFITensor;
    int outputs = has_result ? 1 : allocations;
    append("%.1000s\t%lld\t%d", name, (long long)(nanoseconds() - started), outputs);
    for (int i = 4; has_values && !error && i < count; ++i) {
      if (arguments[i].type_index == kTVMFFITensor) error = summarise(arguments[i]);
    }
    if (has_values && has_result && !error) error = summarise(arguments[3]);
    append("\n");
    is_innermost = allocations = 0;
  }
  return error;
}

// Takes a virtual machine, and this library.
EXPORTED(attach_profiler) { return attach_instrument(arguments[0], arguments[1], "time_call"); }

// Takes a machine that has the instrument, the device, and whether to summarise the tensors. Gives
// a line for each call of one run, and then the nanoseconds of the whole run.
EXPORTED(profile) {
  TVMFFIAny model;
  int error = find_function(arguments[0], TIMED, &model);
  if (error) return error;
  device = arguments[1], has_values = arguments[2].v_int64, is_innermost = allocations = 0;
  int64_t start = nanoseconds();
  error = call(model.v_obj, NULL, 0);
  append("%lld", (long long)(nanoseconds() - start));
  release(model);
  if (error) discard_text();
  return error ? error : give_text(result);
}
