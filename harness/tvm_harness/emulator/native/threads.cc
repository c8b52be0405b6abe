// Runs a grid, one block after another. Where threads wait for each other, each has its own stack.

// The fortified longjmp refuses to change stacks, and swapcontext makes a system call each time.
#undef _FORTIFY_SOURCE
#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "driver.h"

Running running;

namespace {
enum State { kReady, kDone, kAtBarrier, kKeepingStep, kMeeting };

struct Lane {
  Thread thread;
  State state;
  // The instruction at which it waits, and the lanes that it waits for and then met.
  u32 site, mask, met;
  u32 sent[SENT_WORDS];
  jmp_buf resume;
};

constexpr u64 kStackBytes = 256 << 10;

Lane lanes[kMaxThreads];
u32 with_stacks;
u32 received[kWarp][SENT_WORDS];
void **parameters;
jmp_buf scheduler, after_the_grid;

__attribute__((noinline)) void wait_as(State state) {
  Lane &lane = lanes[running.index];
  lane.state = state;
  if (!_setjmp(lane.resume)) _longjmp(scheduler, 1);
}

void serve_for_ever() {
  for (;;) {
    wait_as(kDone);
    running.kernel->run(running.thread, parameters);
  }
}

void select_lane(u32 index) {
  running.index = index;
  running.thread = &lanes[index].thread;
}

__attribute__((noinline)) void give_stack(u32 index) {
  ucontext_t context;
  getcontext(&context);
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK;
  context.uc_stack.ss_sp = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE, flags, -1, 0);
  // If all stacks began at the same offset, they would compete for a few CPU cache lines.
  context.uc_stack.ss_size = kStackBytes - index % 64 * 448;
  makecontext(&context, serve_for_ever, 0);
  select_lane(index);
  if (!_setjmp(scheduler)) setcontext(&context);
}

__attribute__((noinline)) void resume(u32 index) {
  select_lane(index);
  if (!_setjmp(scheduler)) _longjmp(lanes[index].resume, 1);
}

// Lanes that wait only for lockstep resume when no other lane can run, the earliest first.
bool release_hindmost(Lane *warp, u32 count) {
  u32 site = ~0u;
  for (u32 i = 0; i < count; i++)
    if (warp[i].state == kKeepingStep && warp[i].site < site) site = warp[i].site;
  for (u32 i = 0; i < count; i++)
    if (warp[i].state == kKeepingStep && warp[i].site == site) warp[i].state = kReady;
  return site != ~0u;
}

// Lanes synchronise once all in their mask have arrived or exited. Without a mask, all waiting do.
bool release_meeting(Lane *warp, u32 count) {
  for (Lane *lane = warp; lane < warp + count; lane++) {
    if (lane->state != kMeeting) continue;
    u32 here = 0, alive = 0;
    for (u32 i = 0; i < count; i++) {
      bool is_alike = warp[i].mask == lane->mask && (lane->mask || warp[i].site == lane->site);
      here |= static_cast<u32>(warp[i].state == kMeeting && is_alike) << i;
      alive |= static_cast<u32>(warp[i].state != kDone) << i;
    }
    if (lane->mask & alive & ~here) continue;
    memset(received, kGarbage, sizeof received);
    for (u32 i = 0; i < count; i++) {
      if (!(here >> i & 1)) continue;
      memcpy(received[i], warp[i].sent, sizeof received[i]);
      warp[i].met = here;
      warp[i].state = kReady;
    }
    return true;
  }
  return false;
}

void run_warp(u32 first, u32 count) {
  do {
    for (u32 index = first; index < first + count; index++)
      if (lanes[index].state == kReady) resume(index);
  } while (release_hindmost(lanes + first, count) || release_meeting(lanes + first, count));
}

void run_waiting_threads(u32 count) {
  for (u32 index = 0; index < count; index++) lanes[index].state = kReady;
  for (bool goes_on = true; goes_on; running.phase++) {
    for (u32 first = 0; first < count; first += kWarp)
      run_warp(first, count - first < kWarp ? count - first : kWarp);
    goes_on = false;
    for (u32 index = 0; index < count; index++) {
      select_lane(index);
      if (lanes[index].state == kMeeting)
        abandon(kLaunchFailed, "it waits for ever for lanes of its warp that are at a barrier");
      if (lanes[index].state != kAtBarrier) continue;
      lanes[index].state = kReady;
      goes_on = true;
    }
  }
}

void run_block(u32 count, u32 x, u32 y, u32 z) {
  running.block_phase = ++running.phase;
  enter_block();
  for (u32 index = 0; index < count; index++) {
    u32 *ctaid = lanes[index].thread.ctaid;
    ctaid[0] = x, ctaid[1] = y, ctaid[2] = z;
    select_lane(index);
    if (!running.kernel->waits) running.kernel->run(running.thread, parameters);
  }
  if (running.kernel->waits) run_waiting_threads(count);
}
}  // namespace

void run_grid(const Kernel *kernel, const u32 grid[3], const u32 block[3], void **given) {
  u32 count = block[0] * block[1] * block[2];
  running = {kernel};
  parameters = given;
  while (kernel->waits && with_stacks < count) give_stack(with_stacks++);
  for (u32 i = 0; i < count; i++)
    lanes[i].thread = {{i % block[0], i / block[0] % block[1], i / block[0] / block[1]},
                       {block[0], block[1], block[2]},
                       {},
                       {grid[0], grid[1], grid[2]},
                       i % kWarp,
                       i / kWarp};
  if (_setjmp(after_the_grid)) return;
  for (u32 z = 0; z < grid[2]; z++)
    for (u32 y = 0; y < grid[1]; y++)
      for (u32 x = 0; x < grid[0]; x++) run_block(count, x, y, z);
}

void remark(const char *kind, const char *what) {
  const u32 *block = running.thread->ctaid, *thread = running.thread->tid;
  report(kind, running.kernel->name, "%s, in block (%u,%u,%u), thread (%u,%u,%u)", what, block[0],
         block[1], block[2], thread[0], thread[1], thread[2]);
}

void abandon(Error error, const char *what) {
  remark("error", what);
  sticky = error;
  _longjmp(after_the_grid, 1);
}

extern "C" {
void emulator_barrier() { wait_as(kAtBarrier); }

void emulator_keep_step(u32 site) {
  lanes[running.index].site = site;
  wait_as(kKeepingStep);
}

Meeting emulator_meet(u32 site, u32 mask, const u32 *sent, u32 words) {
  Lane &lane = lanes[running.index];
  lane.site = site;
  lane.mask = mask;
  memcpy(lane.sent, sent, words * sizeof *sent);
  wait_as(kMeeting);
  return {lane.met, received};
}

void emulator_trap() { abandon(kLaunchFailed, "it traps"); }

void emulator_lacks(const char *instruction) {
  report("lack", running.kernel->name, "the instruction %s", instruction);
  sticky = kNotSupported;
  _longjmp(after_the_grid, 1);
}
}
