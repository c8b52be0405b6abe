// The GPU's memory, and the check of each access to it.
#include <vector>

#include "races.h"

View emulator_views[1 << 16];

namespace {
struct Region {
  const char *name;
  Space space;
  u64 start, size;
  char *data;
  // In local memory, the distance between the copies of two consecutive threads.
  u64 stride;
  Touches touches;
};

constexpr u32 kSlots = 1 << 16;
// Race detection needs three times the size of the allocation.
constexpr u64 kLargestWatched = 256 << 20;
// A GPU maps its memory in pages, and gives a block its shared memory in units.
constexpr u64 kPage = 2 << 20, kSharedUnit = 128, kMostLocal = 512 << 10;
enum Direction { kToDevice = 1, kToHost = 2 };

Region allocations[kSlots], variables[256];
std::vector<u32> written_slots;
u64 used;
u32 last_slot;

// How far outside a region memory may still be mapped.
u64 slack_of(const Region &region) {
  if (region.space == LOCAL) return kMostLocal;
  if (region.space != SHARED) return kPage;
  u64 of_the_block = 0;
  for (const Region &each : variables) of_the_block += each.data && each.space == SHARED ? each.size : 0;
  return (of_the_block + kSharedUnit - 1) / kSharedUnit * kSharedUnit - region.size;
}

// A GPU allows an access that stays in mapped memory, so the kernel continues with garbage.
__attribute__((noinline, cold)) char *stray(const Region &region, Space space, u64 address,
                                            u32 size, const char *verb) {
  alignas(32) static char garbage[32];
  char what[200];
  s64 offset = address - region.start;
  bool is_its_space = space == GENERIC || space == region.space;
  if (!region.data || !is_its_space) {
    snprintf(what, sizeof what, "it %s an address that is not the GPU's, such as %s tensor's", verb,
             address < VARIABLE_START(0) ? "an empty" : "a CPU");
    abandon(kIllegalAddress, what);
  }
  snprintf(what, sizeof what, "it %s %u bytes at offset %lld of %s of %llu bytes%s", verb, size,
           offset, region.name, region.size, address % size ? ", which is misaligned" : "");
  if (address % size) abandon(kMisaligned, what);
  s64 distance = offset < 0 ? -offset : offset + size - region.size;
  if (static_cast<u64>(distance) > slack_of(region)) abandon(kIllegalAddress, what);
  remark("overrun", what);
  return static_cast<char *>(memset(garbage, kGarbage, sizeof garbage));
}

__attribute__((noinline, cold)) void race(const Region &region, u64 offset, const char *verb) {
  char what[200];
  snprintf(what, sizeof what, "it %s offset %llu of %s in a race with another warp", verb, offset,
           region.name);
  remark("race", what);
}

struct Access {
  Access(Space space, u64 given, u32 size, const char *verb) {
    // Addresses of shared memory wrap at 32 bits.
    u64 address = space == SHARED ? static_cast<u32>(given) : given;
    region = address >> 32 ? &allocations[ALLOCATION_SLOT(address)] : &variables[VARIABLE_SLOT(address)];
    offset = address - region->start;
    is_inside = offset < (region->size & -static_cast<u64>(size)) && (offset & (size - 1)) == 0 &&
                (space == region->space || space == GENERIC);
    data = is_inside ? region->data + offset + region->stride * running.index
                     : stray(*region, space, address, size, verb);
  }
  Region *region;
  u64 offset;
  bool is_inside;
  char *data;
};

void begin_watching(Region &region, u32 size) {
  if (region.space == SHARED) region.touches.watch(region.size, size, false);
  if (region.start >> 32 == 0 || region.size > kLargestWatched) return;
  region.touches.watch(region.size, size, true);
  written_slots.push_back(ALLOCATION_SLOT(region.start));
  emulator_views[written_slots.back()].plain = 0;
}

char *on_the_host(const void *pointer, u64 size) {
  u64 address = reinterpret_cast<u64>(pointer);
  const Region &region = allocations[ALLOCATION_SLOT(address)];
  u64 offset = address - region.start;
  return offset < region.size && size <= region.size - offset ? region.data + offset : nullptr;
}

char *garbage_of(u64 size) {
  void *data = nullptr;
  return posix_memalign(&data, 256, size + 1) ? nullptr : static_cast<char *>(memset(data, kGarbage, size));
}
}  // namespace

u64 memory_size() { return *setting("MEMORY") ? atoll(setting("MEMORY")) : 16ull << 30; }

void enter_kernel(const Kernel *kernel, u32 threads, u32 dynamic_shared) {
  for (const Variable *variable = kernel->variables; variable->name; variable++) {
    Region &region = variables[variable->slot];
    region = {"a table", variable->space, VARIABLE_START(variable->slot), variable->size};
    if (variable->space == SHARED) {
      region.name = "a shared array";
      region.size = variable->size ? variable->size : dynamic_shared;
      region.data = garbage_of(region.size);
    } else if (variable->space == LOCAL) {
      region.name = "a local array";
      region.stride = (variable->size + 15) / 16 * 16;
      region.data = garbage_of(region.stride * threads);
    } else {
      region.data = static_cast<char *>(variable->content);
    }
  }
}

void enter_block() {
  forget_copies();
  for (const Variable *variable = running.kernel->variables; variable->name; variable++)
    if (Region &region = variables[variable->slot]; region.space == SHARED)
      memset(region.data, kGarbage, region.size);
}

void leave_kernel() {
  for (const Variable *variable = running.kernel->variables; variable->name; variable++) {
    Region &region = variables[variable->slot];
    if (!variable->content) free(region.data);
    region.touches.forget();
    region = {};
  }
  for (u32 slot : written_slots) {
    allocations[slot].touches.forget();
    emulator_views[slot].plain = allocations[slot].size;
  }
  written_slots.clear();
}

extern "C" {
const void *emulator_load(Space space, u64 address, u32 size) {
  Access access(space, address, size, "reads");
  Region &region = *access.region;
  if (!access.is_inside) return access.data;
  if (region.space == SHARED && is_being_copied(address, size))
    remark("race", "it reads shared memory before the wait for an asynchronous copy to it");
  if (region.space == SHARED && !region.touches.is_watching()) begin_watching(region, size);
  if (region.touches.is_watching() && region.touches.read_races(access.offset, size))
    race(region, access.offset, "reads");
  return access.data;
}

void emulator_store(Space space, u64 address, u32 size, const void *value) {
  Access access(space, address, size, "writes");
  Region &region = *access.region;
  if (!access.is_inside) return;
  if (!region.touches.is_watching()) begin_watching(region, size);
  bool changes = size == 4 ? memcmp(access.data, value, 4) : memcmp(access.data, value, size);
  if (region.touches.is_watching() && region.touches.write_races(access.offset, size, changes))
    race(region, access.offset, "writes");
  size == 4 ? memcpy(access.data, value, 4) : memcpy(access.data, value, size);
}

void *emulator_atomic(Space space, u64 address, u32 size) {
  return Access(space, address, size, "changes").data;
}

Error cudaMalloc(u64 *address, u64 size) {
  *address = 0;
  if (Error error = capture_error("cudaMalloc"); error || !size) return error;
  for (u32 tried = 0; allocations[last_slot = (last_slot + 1) % kSlots].data; tried++) {
    if (tried < kSlots) continue;
    report("lack", "", "more than %u allocations at once", kSlots);
    return kNotSupported;
  }
  char *data = size > memory_size() - used ? nullptr : garbage_of(size);
  if (!data) return kOutOfMemory;
  used += size;
  *address = ALLOCATION_START(last_slot);
  allocations[last_slot] = {"a tensor", GLOBAL, *address, size, data};
  emulator_views[last_slot] = {*address, size, data};
  return kSuccess;
}

Error cudaFree(u64 address) {
  // An unsupported instruction is not a GPU fault, so memory can still be freed.
  if (sticky && sticky != kNotSupported) return sticky;
  if (!address) return kSuccess;
  Region &region = allocations[ALLOCATION_SLOT(address)];
  if (region.start != address) return kInvalidValue;
  free(region.data);
  used -= region.size;
  region = {};
  emulator_views[ALLOCATION_SLOT(address)] = {};
  return kSuccess;
}

Error cudaMemcpyAsync(void *to, const void *from, u64 size, Direction direction, void *) {
  if (Error error = capture_error("cudaMemcpyAsync"); error || !size) return error;
  if (direction != kToHost) to = on_the_host(to, size);
  if (direction != kToDevice) from = on_the_host(from, size);
  if (!to || !from) {
    report("error", "", "a copy of %llu bytes leaves its tensor on the GPU", size);
    return kInvalidValue;
  }
  memmove(to, from, size);
  return kSuccess;
}

Error cudaMallocHost(void **pointer, u64 size) {
  return (*pointer = garbage_of(size)) ? kSuccess : kOutOfMemory;
}

Error cudaFreeHost(void *pointer) {
  free(pointer);
  return kSuccess;
}

Error cudaMemGetInfo(u64 *left, u64 *all) {
  *all = memory_size();
  // The other program takes more memory each time.
  static u64 of_another_program;
  if (is_planted("shared")) of_another_program += 100 << 20;
  *left = *all - used - of_another_program;
  return context_error();
}
}
