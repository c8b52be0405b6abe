// Asynchronous copies to shared memory. On a GPU, one can arrive at any time until its thread waits
// for it. So it counts as a write at both ends, and no thread may read its bytes in between.
#include <vector>

#include "driver.h"

namespace {
struct Copy {
  u32 address, size, group;
  alignas(16) char data[16];
};

struct Queue {
  std::vector<Copy> copies;
  // The number of the group that the thread has not committed yet.
  u32 group;
};

// The smallest copy, and more shared memory than any GPU has.
constexpr u32 kCopyUnit = 4, kCopiedBytes = 256 << 10;
Queue queues[kMaxThreads];
// For each unit, the slot of the variable that is being copied to, or zero.
u8 in_flight[kCopiedBytes / kCopyUnit];
u32 unfinished;

u8 &flight_of(u32 address) { return in_flight[address % kCopiedBytes / kCopyUnit]; }

void mark(const Copy &copy, bool is_in_flight) {
  for (u32 at = copy.address; at < copy.address + copy.size; at += kCopyUnit)
    flight_of(at) = is_in_flight ? VARIABLE_SLOT(at) : 0;
  unfinished += is_in_flight ? 1 : -1;
}
}  // namespace

void forget_copies() {
  for (Queue *queue = queues; unfinished && queue < queues + kMaxThreads; queue++) {
    for (const Copy &copy : queue->copies) mark(copy, false);
    queue->copies.clear();
  }
}

bool is_being_copied(u64 address, u32 size) {
  for (u32 at = address, end = at + size; unfinished && at < end; at += kCopyUnit)
    if (flight_of(at) == VARIABLE_SLOT(at)) return true;
  return false;
}

extern "C" {
void emulator_start_copy(u64 to, u64 from, u32 size, u32 bytes_read) {
  Queue &queue = queues[running.index];
  Copy copy = {static_cast<u32>(to), size, queue.group};
  memset(copy.data, kGarbage, size);
  emulator_store(SHARED, to, size, copy.data);
  memset(copy.data, 0, size);
  if (bytes_read >= size) memcpy(copy.data, emulator_load(GLOBAL, from, size), size);
  for (u32 i = 0; bytes_read < size && i < bytes_read; i++)
    copy.data[i] = *static_cast<const char *>(emulator_load(GLOBAL, from + i, 1));
  mark(copy, true);
  queue.copies.push_back(copy);
}

void emulator_commit_copies() { queues[running.index].group++; }

void emulator_wait_for_copies(u32 groups_left) {
  Queue &queue = queues[running.index];
  auto copy = queue.copies.begin();
  for (; copy != queue.copies.end() && queue.group - copy->group > groups_left; ++copy) {
    mark(*copy, false);
    emulator_store(SHARED, copy->address, copy->size, copy->data);
  }
  queue.copies.erase(queue.copies.begin(), copy);
}
}
