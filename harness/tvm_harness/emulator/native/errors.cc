// CUDA's error names and messages, and reports with details that CUDA does not give.
#include <stdarg.h>
#include <unistd.h>

#include <set>
#include <string>

#include "driver.h"

namespace {
struct Wording {
  Error error;
  const char *name, *text;
};
const Wording kWordings[] = {
    {kSuccess, "CUDA_SUCCESS", "no error"},
    {kInvalidValue, "CUDA_ERROR_INVALID_VALUE", "invalid argument"},
    {kOutOfMemory, "CUDA_ERROR_OUT_OF_MEMORY", "out of memory"},
    {kNotInitialised, "cudaErrorInitializationError", "initialization error"},
    {kOldDriver, "cudaErrorInsufficientDriver",
     "CUDA driver version is insufficient for CUDA runtime version"},
    {kBusy, "CUDA_ERROR_DEVICE_UNAVAILABLE", "CUDA-capable device(s) is/are busy or unavailable"},
    {kNoDevice, "CUDA_ERROR_NO_DEVICE", "no CUDA-capable device is detected"},
    {kInvalidDevice, "CUDA_ERROR_INVALID_DEVICE", "invalid device ordinal"},
    {kInvalidImage, "CUDA_ERROR_INVALID_IMAGE", "device kernel image is invalid"},
    {kUncorrectable, "CUDA_ERROR_ECC_UNCORRECTABLE", "uncorrectable ECC error encountered"},
    {kNotFound, "CUDA_ERROR_NOT_FOUND", "named symbol not found"},
    {kIllegalAddress, "CUDA_ERROR_ILLEGAL_ADDRESS", "an illegal memory access was encountered"},
    {kOutOfResources, "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES",
     "too many resources requested for launch"},
    {kMisaligned, "CUDA_ERROR_MISALIGNED_ADDRESS", "misaligned address"},
    {kLaunchFailed, "CUDA_ERROR_LAUNCH_FAILED", "unspecified launch failure"},
    {kNotSupported, "CUDA_ERROR_NOT_SUPPORTED", "operation not supported"},
    {kNotWhileCapturing, "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED",
     "operation not permitted when stream is capturing"},
};

const Wording &wording_of(Error error) {
  for (const Wording &wording : kWordings)
    if (wording.error == error) return wording;
  return wording_of(kNotSupported);
}
}  // namespace

Error sticky = kSuccess;
static pid_t initialised_by;

const char *setting(const char *name) {
  const char *value = getenv((std::string("TVM_HARNESS_EMULATOR_") + name).c_str());
  return value ? value : "";
}

bool is_planted(const char *fault) {
  static const std::string planted = setting("FAULT");
  return planted == fault;
}

Error start_error() {
  if (!initialised_by) initialised_by = getpid();
  if (initialised_by != getpid()) return kNotInitialised;
  return is_planted("old-driver") ? kOldDriver : is_planted("no-device") ? kNoDevice : kSuccess;
}

bool is_initialised() { return initialised_by == getpid(); }

Error context_error() { return start_error() ? start_error() : is_planted("busy") ? kBusy : sticky; }

void report(const char *kind, const char *kernel, const char *format, ...) {
  static std::set<std::string> told;
  if (!told.insert(std::string(kind) + " " + kernel).second) return;
  char text[400];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  fprintf(stderr, "emulated GPU: %s%s%s\n", kernel, *kernel ? ": " : "", text);
  // A worker leads a process group, which includes the programs that it starts.
  std::string folder = setting("REPORTS"), path = folder + "/" + std::to_string(getpgrp());
  if (FILE *file = folder.empty() ? nullptr : fopen(path.c_str(), "a")) {
    fprintf(file, "%s\t%s\t%s\n", kind, kernel, text);
    fclose(file);
  }
}

extern "C" {
const char *cudaGetErrorName(Error error) { return wording_of(error).name; }
const char *cudaGetErrorString(Error error) { return wording_of(error).text; }
Error cudaGetLastError() { return sticky; }
Error cudaPeekAtLastError() { return sticky; }

Error cuGetErrorName(Error error, const char **name) {
  *name = wording_of(error).name;
  return kSuccess;
}

Error cuGetErrorString(Error error, const char **text) {
  *text = wording_of(error).text;
  return kSuccess;
}
}
