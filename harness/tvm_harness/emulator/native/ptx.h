/* The small functions that translated PTX calls. */
#pragma once
#include "abi.h"

#define INLINE static inline __attribute__((always_inline))
#define BITS(to, from, value) (((union { from a; to b; }){.a = (from)(value)}).b)

INLINE const void *load_global(u64 address, u32 size) {
  const View *view = &emulator_views[ALLOCATION_SLOT(address)];
  u64 offset = address - view->start;
  if (__builtin_expect(offset < (view->plain & -(u64)size) && offset % size == 0, 1))
    return view->data + offset;
  return emulator_load(GLOBAL, address, size);
}

INLINE f32 flushed(f32 x) { return __builtin_fabsf(x) < 0x1p-126f ? x * 0.0f : x; }
/* If every instruction of a kernel flushes subnormals, the driver lets the CPU do it if it can. */
#ifdef __x86_64__
#define flushed_by_the_cpu(x) (x)
#else
#define flushed_by_the_cpu flushed
#endif
INLINE f64 saturated(f64 x) { return x > 0 ? (x < 1 ? x : 1) : 0; }
/* A number wins over NaN, and -0 is less than +0. */
INLINE f64 least(f64 a, f64 b) { return b != b || a < b || (a == b && __builtin_signbit(a)) ? a : b; }
INLINE f64 greatest(f64 a, f64 b) { return -least(-a, -b); }

static inline f32 from_f16(u16 x) {
  u32 rest = x & 0x7FFF;
  f32 size = rest >= 0x7C00 ? BITS(f32, u32, rest << 13 | 0x7F800000)
             : rest < 0x400 ? rest * 0x1p-24f
                            : BITS(f32, u32, (rest << 13) + (112 << 23));
  return x >> 15 ? -size : size;
}
static inline u16 to_f16(f64 x, Rounding rounding) {
  if (x != x) return 0x7FFF;
  f32 size = __builtin_fabs(emulator_narrow(x, 11, 15, rounding));
  u32 rest = size > 65504     ? 0x7C00
             : size < 0x1p-14 ? (u32)(size * 0x1p24f)
                              : (BITS(u32, f32, size) - (112 << 23)) >> 13;
  return (__builtin_signbit(x) ? 0x8000 : 0) | rest;
}
static inline f32 from_bf16(u16 x) { return BITS(f32, u32, (u32)x << 16); }
static inline u16 to_bf16(f64 x, Rounding rounding) {
  return x != x ? 0x7FFF : BITS(u32, f32, emulator_narrow(x, 8, 127, rounding)) >> 16;
}

static inline u64 extracted(u64 a, u32 from, u32 count, u32 width, int is_signed) {
  u32 top = from + count < width ? from + count - 1 : width - 1;
  u64 d = 0, sign = is_signed && count && a >> top & 1;
  for (u32 i = 0; i < width; i++) d |= (i < count && from + i < width ? a >> (from + i) & 1 : sign) << i;
  return d;
}
static inline u64 inserted(u64 field, u64 into, u32 from, u32 count, u32 width) {
  for (u32 i = 0; i < count && from + i < width; i++)
    into = (into & ~(1ull << (from + i))) | (field >> i & 1) << (from + i);
  return into;
}
static inline u64 reversed(u64 a, u32 width) {
  u64 d = 0;
  for (u32 i = 0; i < width; i++) d = d << 1 | (a >> i & 1);
  return d;
}
static inline u32 permuted(u32 a, u32 b, u32 selectors) {
  u32 d = 0;
  for (int i = 0; i < 4; i++, selectors >>= 4) {
    s8 byte = (s8)(((u64)b << 32 | a) >> 8 * (selectors & 7));
    d |= (u32)(u8)(selectors & 8 ? byte >> 7 : byte) << 8 * i;
  }
  return d;
}
static inline u32 looked_up(u32 a, u32 b, u32 c, u32 table) {
  u32 d = 0;
  for (int row = 0; row < 8; row++)
    if (table >> row & 1) d |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
  return d;
}

/* For shfl: the lane to read, or -1 where the thread keeps its own value. */
static inline int source_lane(int lane, char mode, int b, int c) {
  int segment = c >> 8 & 31, first = lane & segment, limit = first | (c & 31 & ~segment);
  b &= 31;
  if (mode == 'u') return lane - b >= limit ? lane - b : -1;
  int source = mode == 'd' ? lane + b : mode == 'b' ? lane ^ b : first | (b & ~segment);
  return source <= limit ? source : -1;
}
static inline u32 ballot(Meeting met) {
  u32 d = 0;
  for (int lane = 0; lane < 32; lane++) d |= (met.lanes >> lane & met.sent[lane][0] & 1) << lane;
  return d;
}
