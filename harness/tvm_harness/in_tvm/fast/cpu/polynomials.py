"""Computes functions of float32 with arithmetic that can be vectorized, and no branches."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from tvm import tirx

from tvm_harness.in_tvm.tvm_types import PrimExpr

# Minimax coefficients, highest power first. Exp's are from Cephes, and Erf's and Tanh's from Eigen.
_EXP = (1.98756915e-4, 1.3981999507e-3, 8.3334519073e-3, 4.1665795894e-2, 0.16666665459, 0.5)
_ERF_ABOVE = (
    *(-2.72614225801306e-10, 2.77068142495902e-08, -2.10102402082508e-06, -5.69250639462346e-05),
    *(-7.34990630326855e-04, -2.95459980854025e-03, -1.60960333262415e-02),
)
_ERF_BELOW = (
    *(-1.45660718464996e-05, -2.13374055278905e-04, -1.68282697438203e-03),
    *(-7.37332916720468e-03, -1.42647390514189e-02),
)
_TANH_ABOVE = (
    *(-2.76076847742355e-16, 2.00018790482477e-13, -8.60467152213735e-11, 5.12229709037114e-08),
    *(1.48572235717979e-05, 6.37261928875436e-04, 4.89352455891786e-03),
)
_TANH_BELOW = (
    1.19825839466702e-06,
    1.18534705686654e-04,
    2.2684346324390e-03,
    4.89352518554385e-03,
)
# Beyond these, the float32 results are 0, infinity, 1 and 1.
_EXP_LOWEST, _EXP_HIGHEST, _ERF_LIMIT, _TANH_LIMIT = -104.0, 89.0, 3.9, 9.0
# ln 2 is split in two, so that the first product is exact.
_LN2_HIGH, _LN2_LOW, _LOG2_E = 0.693359375, -2.12194440e-4, 1.4426950408889634
# The numerator of exp's Padé approximant, and where a sigmoid has long been rounded to 1.
_PADE, _SIGMOID_HIGHEST = (1 / 120, 1 / 10, 1 / 2, 1.0), 20.0
# Adding this rounds a float to a whole number, which is left in its lowest bits.
_ROUNDER, _EXPONENT_BIAS = 1.5 * 2**23, 127
# The series of 2 atanh(s) after its first term, in the square of s, and where 1 + f starts.
_ATANH_SERIES, _BITS_OF_ROOT_HALF = (2 / 9, 2 / 7, 2 / 5, 2 / 3), 0x3F3504F3
_ATAN = (
    *(0.002920684533, -0.01636789841, 0.0432118147, -0.07552210557, 0.1066600298),
    *(-0.1421105491, 0.1999377279, -0.3333315273),
)
# The Taylor series of sin(2 pi t) / t, in the square of t.
_SINE_SERIES = tuple(
    (-1) ** n * math.tau ** (2 * n + 1) / math.factorial(2 * n + 1) for n in range(7)
)[::-1]
# 1 / (2 pi) in parts of 28 bits, each of which gives an exact product with a float32 in float64.
_TURNS = tuple(
    math.ldexp(digits, -28 * (n + 1))
    for n, digits in enumerate(
        (0x28BE60D, 0xB939105, 0x4A7F09D, 0x5F47D4D, 0x377036D, 0x8A5664F, 0x10E4107)
    )
)


def named(value: PrimExpr, body: Callable[[PrimExpr], PrimExpr]) -> PrimExpr:
    """Name a value, so that its expression is not repeated at every use."""
    variable = tirx.Var("t", str(value.ty.dtype))
    return tirx.Let(variable, value, body(variable))


def _float32(value: float) -> PrimExpr:
    return tirx.const(value, "float32")


def _polynomial(x: PrimExpr, coefficients: Sequence[float]) -> PrimExpr:
    result, *others = (tirx.const(each, str(x.ty.dtype)) for each in coefficients)
    for coefficient in others:
        result = result * x + coefficient
    return result


def _exp(x: PrimExpr) -> PrimExpr:
    """A NaN fails every comparison, and is passed on."""

    def near_one(r: PrimExpr) -> PrimExpr:
        # Two short chains of steps, since each step waits for the one before.
        odd, even = (partial(_polynomial, coefficients=_EXP[first::2]) for first in (0, 1))
        return named(r * r, lambda square: (odd(square) * r + even(square)) * square + r) + 1.0

    def scaled(r: PrimExpr, bits: PrimExpr) -> PrimExpr:
        # In two halves, so that overflow and subnormal results need no case of their own.
        return near_one(r) * _two_to_the(bits >> 1) * _two_to_the(bits - (bits >> 1))

    # An underflow is slow on some CPUs, and a masked softmax has many. So they are not computed.
    is_zero = x < _EXP_LOWEST
    zero = _float32(0)
    safe = tirx.Select(is_zero, zero, _at_most(x, _EXP_HIGHEST))
    result = named(safe, lambda y: _in_parts(y, 1, 2 * _EXPONENT_BIAS, scaled))
    return named(result, lambda value: tirx.Select(is_zero, zero, value))


def _sigmoid(x: PrimExpr) -> PrimExpr:
    """exp(r) is a fraction P(r) / P(-r), which shares the division that a sigmoid needs anyway.

    The exponential cannot underflow, and overflows only where the result is subnormal.
    """

    def of_halves(r: PrimExpr, bits: PrimExpr, even: PrimExpr, odd: PrimExpr) -> PrimExpr:
        below = (r * -1.0) * odd + even
        return named(r * odd + even, lambda above: above / (below * _two_to_the(bits) + above))

    def scaled(r: PrimExpr, bits: PrimExpr) -> PrimExpr:
        def of_square(square: PrimExpr) -> PrimExpr:
            even, odd = (_polynomial(square, _PADE[first::2]) for first in (1, 0))
            return named(even, lambda e: named(odd, partial(of_halves, r, bits, e)))

        return named(r * r, of_square)

    safe = named(_at_least(x, -_EXP_HIGHEST), lambda y: _at_most(y, _SIGMOID_HIGHEST))
    return named(safe, lambda y: _in_parts(y, -1, _EXPONENT_BIAS, scaled))


def _in_parts(
    x: PrimExpr, sign: int, bias: int, join: Callable[[PrimExpr, PrimExpr], PrimExpr]
) -> PrimExpr:
    """exp(sign x) = 2^n exp(sign r). `join` gets r, and bits that end in n + bias."""

    def parts(rounded: PrimExpr) -> PrimExpr:
        high, low = -sign * _LN2_HIGH, -sign * _LN2_LOW
        rest = named(rounded - (_ROUNDER + bias), lambda n: x + n * high + n * low)
        # The bits get no name, because NarrowDataType fails on a named integer under a cast.
        return named(rest, lambda r: join(r, tirx.reinterpret("int32", rounded)))

    return named(x * (sign * _LOG2_E) + (_ROUNDER + bias), parts)


def _two_to_the(biased_exponent: PrimExpr) -> PrimExpr:
    return tirx.reinterpret("float32", biased_exponent << 23)


def _at_most(x: PrimExpr, limit: float) -> PrimExpr:
    return tirx.Select(x > limit, _float32(limit), x)


def _at_least(x: PrimExpr, limit: float) -> PrimExpr:
    return tirx.Select(x < limit, _float32(limit), x)


def _log(x: PrimExpr) -> PrimExpr:
    """x = 2^n (1 + f), and log(1 + f) = 2 atanh(s) for s = f / (2 + f)."""

    def near_one(f: PrimExpr) -> PrimExpr:
        def series(s: PrimExpr) -> PrimExpr:
            return f - s * (f - named(s * s, lambda z: z * _polynomial(z, _ATANH_SERIES)))

        return named(f / (f + 2.0), series)

    def of_normal(y: PrimExpr) -> PrimExpr:
        bits = tirx.reinterpret("int32", y) - _BITS_OF_ROOT_HALF
        f = tirx.reinterpret("float32", (bits & 2**23 - 1) + _BITS_OF_ROOT_HALF) - 1.0
        power = (bits >> 23).astype("float32") - tirx.Select(is_tiny, _float32(23), _float32(0))
        return named(power, lambda n: n * _LN2_HIGH + (n * _LN2_LOW + named(f, near_one)))

    is_tiny = x < 2.0**-126
    value = named(x * tirx.Select(is_tiny, _float32(2**23), _float32(1)), of_normal)
    at_most_zero = tirx.Select(x < 0.0, _float32(math.nan), _float32(-math.inf))
    finite = named(value, lambda y: tirx.Select(x > 0.0, y, at_most_zero))
    return named(finite, lambda y: tirx.Select(x < math.inf, y, x))


def _odd_fraction(
    x: PrimExpr, above: Sequence[float], below: Sequence[float], limit: float
) -> PrimExpr:
    """An odd function that rises from -1 to 1. Beyond the limit, the fraction goes on rising."""

    def saturated(y: PrimExpr) -> PrimExpr:
        return named(_at_most(y, 1), lambda z: _at_least(z, -1))

    def fraction(square: PrimExpr) -> PrimExpr:
        return named(x * (_polynomial(square, above) / _polynomial(square, below)), saturated)

    return named(tirx.min(x * x, _float32(limit**2)), fraction)


def _atan(x: PrimExpr) -> PrimExpr:
    """atan(x) = pi / 2 - atan(1 / x), for a positive x."""

    def series(y: PrimExpr) -> PrimExpr:
        return named(y * y, lambda square: y + y * square * _polynomial(square, _ATAN))

    def unfolded(angle: PrimExpr) -> PrimExpr:
        right_angle = tirx.Select(x < 0.0, _float32(-math.pi / 2), _float32(math.pi / 2))
        return tirx.Select(tirx.abs(x) > 1.0, right_angle - angle, angle)

    return named(named(tirx.Select(tirx.abs(x) > 1.0, 1.0 / x, x), series), unfolded)


def _sine(x: PrimExpr, shift: float) -> PrimExpr:
    """Of an angle that is larger by `shift` turns. Whole turns are removed exactly, at any size."""

    def fraction(turns: PrimExpr) -> PrimExpr:
        return turns - tirx.round(turns)

    def of_turns(turns: PrimExpr) -> PrimExpr:
        half = tirx.Select(turns < 0.0, *(tirx.const(each, "float64") for each in (-0.5, 0.5)))
        folded = tirx.Select(tirx.abs(turns) > 0.25, half - turns, turns)
        return named(
            folded, lambda t: t * named(t * t, lambda square: _polynomial(square, _SINE_SERIES))
        )

    wide = x.astype("float64")
    parts = (named(wide * tirx.const(each, "float64"), fraction) for each in _TURNS)
    turns = named(sum(parts, tirx.const(shift, "float64")), fraction)
    return named(turns, of_turns).astype("float32")


POLYNOMIALS: dict[str, Callable[[PrimExpr], PrimExpr]] = {
    "tirx.exp": _exp,
    "tirx.log": _log,
    "tirx.sigmoid": _sigmoid,
    "tirx.erf": lambda x: _odd_fraction(x, _ERF_ABOVE, _ERF_BELOW, _ERF_LIMIT),
    "tirx.tanh": lambda x: _odd_fraction(x, _TANH_ABOVE, _TANH_BELOW, _TANH_LIMIT),
    "tirx.atan": _atan,
    "tirx.asin": lambda x: named(x / tirx.sqrt((1.0 - x) * (1.0 + x)), _atan),
    "tirx.acos": lambda x: 2.0 * named(tirx.sqrt((1.0 - x) / (1.0 + x)), _atan),
    "tirx.sin": lambda x: tirx.Select(x == 0.0, x, _sine(x, 0)),
    "tirx.cos": lambda x: _sine(x, 0.25),
}
# These round to whole numbers, for which the oldest CPUs call the C library too.
NEED_ROUNDING = ("tirx.sin", "tirx.cos")
