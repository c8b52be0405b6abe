// Tensor cores, for tiles of 16 by 16 by 16. CUDA leaves a fragment's layout open. Here a tile is
// distributed to the lanes row by row, and twice if their fragments are large enough.
#include "driver.h"
#include "ptx.h"

namespace {
constexpr u32 kSide = 16, kTile = kSide * kSide;

u32 bytes_of(Element element) { return element == S8 || element == U8 ? 1 : element <= BF16 ? 2 : 4; }

f64 element_at(Element element, const u32 *words, u32 index) {
  u32 bytes = bytes_of(element), bits = words[index * bytes / 4] >> index * bytes % 4 * 8;
  switch (element) {
    case F16: return from_f16(bits);
    case BF16: return from_bf16(bits);
    case F32: return BITS(f32, u32, bits);
    case S8: return static_cast<s8>(bits);
    case U8: return static_cast<u8>(bits);
    default: return static_cast<s32>(bits);
  }
}
}  // namespace

extern "C" {
void emulator_move_fragment(Space space, u64 address, u32 stride, int by_rows, Element element,
                            u32 words, int is_store, u32 *fragment) {
  u32 bytes = bytes_of(element), count = words * 4 / bytes;
  if (address % (4 * words) || stride * bytes % 16) abandon(kMisaligned, "its wmma tile is misaligned");
  for (u32 i = 0; i < count; i++) {
    u32 place = (running.thread->laneid * count + i) % kTile, row = place / kSide, column = place % kSide;
    u64 there = address + bytes * (by_rows ? u64{row} * stride + column : u64{column} * stride + row);
    char *own = reinterpret_cast<char *>(fragment) + i * bytes;
    if (is_store) {
      emulator_store(space, there, bytes, own);
    } else {
      memcpy(own, emulator_load(space, there, bytes), bytes);
    }
  }
}

void emulator_multiply(u32 site, Element factor, u32 words, const u32 *a_then_b, Element added,
                       const u32 *c, Element result, u32 *d) {
  Meeting met = emulator_meet(site, ~0u, a_then_b, 2 * words);
  if (met.lanes != ~0u) abandon(kLaunchFailed, "it uses wmma with a part of its warp");
  u32 count = words * 4 / bytes_of(factor);
  auto at = [&](u32 offset, u32 place) {
    return element_at(factor, met.sent[place / count] + offset, place % count);
  };
  for (u32 i = 0; i < kTile / kWarp; i++) {
    u32 place = running.thread->laneid * (kTile / kWarp) + i, row = place / kSide, column = place % kSide;
    f64 sum = element_at(added, c, i);
    for (u32 k = 0; k < kSide; k++) sum += at(0, row * kSide + k) * at(words, k * kSide + column);
    if (result == F16) {
      d[i / 2] = (i % 2 ? d[i / 2] : 0) | u32{to_f16(sum, NEAREST)} << i % 2 * 16;
    } else {
      d[i] = result == F32 ? BITS(u32, f32, sum) : static_cast<u32>(static_cast<s64>(sum));
    }
  }
}
}
