// Rounding in each direction, and the errors of approximate instructions.
#include <fenv.h>
#include <math.h>

#include "driver.h"

void flush_subnormals([[maybe_unused]] bool flushes) {
#ifdef __x86_64__
  constexpr u32 kOperandsAndResults = 0x8040;
  __builtin_ia32_ldmxcsr((__builtin_ia32_stmxcsr() & ~kOperandsAndResults) | flushes * kOperandsAndResults);
#endif
}

extern "C" {
void emulator_round(Rounding rounding) {
  static const int modes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  fesetround(modes[rounding]);
}

// Round to a float type with this many binary digits. A long double holds any 64-bit integer.
f64 emulator_narrow(long double x, int digits, int largest_exponent, Rounding rounding) {
  if (x == 0 || !isfinite(x)) return x;
  int exponent = ilogbl(x), least_exponent = 1 - largest_exponent;
  int last_place = (exponent > least_exponent ? exponent : least_exponent) - digits + 1;
  long double steps = scalbnl(fabsl(x), -last_place);
  bool is_outward = rounding == (x < 0 ? DOWN : UP);
  steps = rounding == NEAREST ? rintl(steps) : is_outward ? ceill(steps) : truncl(steps);
  long double size = scalbnl(steps, last_place);
  if (exponent >= largest_exponent) {
    long double largest = scalbnl(2 - scalbnl(1, 1 - digits), largest_exponent);
    if (size > largest) size = rounding == NEAREST || is_outward ? INFINITY : largest;
  }
  return copysignl(size, x);
}

// It is exact, unless it is set to make the largest error that the PTX manual allows.
f64 emulator_approximate(f64 exact, f64 share, f64 amount) {
  static const bool errs = is_planted("worst-errors");
  if (!errs || exact == 0 || fabs(exact) == 1 || !isfinite(exact)) return exact;
  u64 bits;
  memcpy(&bits, &exact, sizeof bits);
  f64 error = fabs(exact) * share + amount;
  return bits * 0x9E3779B97F4A7C15ull >> 63 ? exact + error : exact - error;
}
}
