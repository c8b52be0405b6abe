// Loads device code through the translator, and checks each launch against a GPU's limits.
#include <dlfcn.h>
#include <elf.h>
#include <limits.h>
#include <sys/mman.h>
#include <unistd.h>

#include <map>
#include <string>

#include "driver.h"

struct LaunchAttribute {
  u32 id, padding, value[16];
};

namespace {
struct FatbinHeader {
  u32 magic;
  u16 version, size;
  u64 rest;
};

constexpr u32 kFatbinMagic = 0xBA55ED50, kLargestGridSide = 65535, kDeepestBlock = 64;
constexpr int kDynamicSharedAttribute = 8, kDependentLaunch = 6;

std::map<const Kernel *, u32> dynamic_shared_asked;

// The caller gives no size. The image is a cubin, a fat binary or PTX.
u64 size_of(const char *image) {
  if (!strncmp(image, ELFMAG, SELFMAG)) {
    auto *elf = reinterpret_cast<const Elf64_Ehdr *>(image);
    return std::max(elf->e_shoff + elf->e_shnum * elf->e_shentsize,
                    elf->e_phoff + elf->e_phnum * elf->e_phentsize);
  }
  if (strncmp(image, reinterpret_cast<const char *>(&kFatbinMagic), 4)) return strlen(image);
  auto *header = reinterpret_cast<const FatbinHeader *>(image);
  return header->size + header->rest;
}

// The translator prints the path of a library, or else an error message.
bool translate(const char *image, char (&answer)[PATH_MAX]) {
  int file = memfd_create("device-code", 0);
  u64 size = size_of(image);
  std::string command = setting("TRANSLATOR") + (" /proc/self/fd/" + std::to_string(file));
  FILE *output = write(file, image, size) == static_cast<s64>(size) ? popen(command.c_str(), "r") : nullptr;
  bool has_answered = output && fgets(answer, sizeof answer, output);
  answer[strcspn(answer, "\n")] = 0;
  if (output) pclose(output);
  close(file);
  return has_answered && answer[0] == '/';
}

u32 static_shared(const Kernel *kernel) {
  u32 bytes = 0;
  for (const Variable *variable = kernel->variables; variable->name; variable++)
    if (variable->space == SHARED) bytes += variable->size;
  return bytes;
}

// The shared memory that a kernel can request for a block.
u32 most_shared(const Kernel *kernel) {
  switch (kernel->architecture) {
    case 70: case 72: return 96 << 10;
    case 75: return 64 << 10;
    case 80: case 87: return 163 << 10;
    case 90: case 100: case 103: case 110: return 227 << 10;
    default: return kernel->architecture < 70 ? kUsualShared : 99 << 10;
  }
}

bool starts_early(const Launch &launch) {
  return launch.attribute_count == 1 && launch.attributes->id == kDependentLaunch;
}

Error check(const Kernel *kernel, const Launch &launch) {
  auto refuse = [&](const char *what, u64 asked, u64 limit, Error error = kInvalidValue) {
    report("error", kernel->name, "its launch asks for %llu %s, and the limit is %llu", asked, what, limit);
    return error;
  };
  const u32 *grid = launch.grid, *block = launch.block;
  u64 threads = static_cast<u64>(block[0]) * block[1] * block[2];
  if (!threads || !grid[0] || !grid[1] || !grid[2]) {
    report("error", kernel->name, "its launch has no threads");
    return kInvalidValue;
  }
  if (grid[0] > INT_MAX) return refuse("blocks along x", grid[0], INT_MAX);
  if (grid[1] > kLargestGridSide) return refuse("blocks along y", grid[1], kLargestGridSide);
  if (grid[2] > kLargestGridSide) return refuse("blocks along z", grid[2], kLargestGridSide);
  if (block[2] > kDeepestBlock) return refuse("threads along z", block[2], kDeepestBlock);
  if (threads > kernel->most_threads) return refuse("threads in a block", threads, kernel->most_threads);
  u64 shared = static_shared(kernel) + static_cast<u64>(launch.shared);
  auto asked = dynamic_shared_asked.find(kernel);
  u64 room = asked == dynamic_shared_asked.end() ? kUsualShared : static_shared(kernel) + asked->second;
  if (shared > room) return refuse("bytes of shared memory", shared, room);
  // Registers are allocated for whole warps, in multiples of eight.
  u64 registers = (threads + kWarp - 1) / kWarp * kWarp * ((kernel->registers + 7) / 8 * 8);
  if (registers > kRegisters) return refuse("registers", registers, kRegisters, kOutOfResources);
  if (!launch.attribute_count || starts_early(launch)) return kSuccess;
  report("lack", kernel->name, "launch attributes, such as clusters");
  return kNotSupported;
}
}  // namespace

extern "C" {
Error cuModuleLoadData(const Kernel **module, const char *image) {
  if (context_error()) return context_error();
  if (is_planted("invalid-image")) return kInvalidImage;
  char answer[PATH_MAX] = "the translator did not start";
  bool is_translated = translate(image, answer);
  void *library = is_translated ? dlopen(answer, RTLD_NOW) : nullptr;
  if (!library) {
    report("broken", "", "%s", is_translated ? dlerror() : answer);
    return kNotSupported;
  }
  *module = static_cast<const Kernel *>(dlsym(library, "kernels"));
  return kSuccess;
}

Error cuModuleUnload(const Kernel *) { return sticky == kNotSupported ? kSuccess : sticky; }

Error cuModuleGetFunction(const Kernel **found, const Kernel *module, const char *name) {
  for (*found = module; (*found)->name; ++*found)
    if (!strcmp((*found)->name, name)) return context_error();
  return kNotFound;
}

Error cuFuncSetAttribute(const Kernel *kernel, int attribute, u32 value) {
  if (attribute != kDynamicSharedAttribute) {
    report("lack", kernel->name, "the function attribute %d", attribute);
    return kNotSupported;
  }
  if (u64 shared = static_shared(kernel) + static_cast<u64>(value); shared > most_shared(kernel)) {
    report("error", kernel->name, "it asks for %llu bytes of shared memory, and the limit is %u",
           shared, most_shared(kernel));
    return kInvalidValue;
  }
  dynamic_shared_asked[kernel] = value;
  return kSuccess;
}

Error cuLaunchKernelEx(const Launch *launch, const Kernel *kernel, void **parameters, void **) {
  if (context_error()) return context_error();
  if (Error refusal = check(kernel, *launch)) return refusal;
  submit(kernel, *launch, starts_early(*launch), parameters);
  return kSuccess;
}
}
