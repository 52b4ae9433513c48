"""Elementary functions and random numbers as graphs without branches. Each is accurate to a few ulp."""

import math
from collections.abc import Callable, Sequence

from bluesane._backend import core
from bluesane.tasks.compiled.tracing.graph import Node, Operand, compare, make_node, select, to_node, wrap_integer

ROUNDING_BIAS = 1.5 * 2**52  # adding this rounds a double to an integer, which is then in the low bits
MAX_REDUCED_ANGLE = 1e6
# Constants in parts, all but the last short enough that their products with the quotient are exact.
HALF_PI_PARTS = (1.570796325802803, 9.920935184482005e-10, 6.123233995736766e-17)
LN2_PARTS = (0.6931471803691238, 1.9082149292705877e-10)
# Taylor series, long enough for the reduced ranges.
SINE_TERMS = [(-1) ** k / math.factorial(2 * k + 1) for k in range(8)]
COSINE_TERMS = [(-1) ** k / math.factorial(2 * k) for k in range(9)]
EXPM1_TERMS = [1 / math.factorial(k + 1) for k in range(13)]
ATANH_TERMS = [2 / (2 * k + 1) for k in range(11)]


def multiply_add(a: Operand, b: Operand, c: Operand) -> Node:
    return make_node("fma", float, a, b, c) if core.HAS_FMA else to_node(a) * b + c


def call_libm(name: str, *arguments: Node) -> Node:
    """Call the C library, once for each lane."""
    return make_node("libm", float, *arguments, value=name)


def _override_with_libm(condition: Node, result: Node, name: str, *arguments: Node) -> Node:
    """Return `result`, or the C library's under a rare `condition`, for which a lane repeats its step as a scalar."""
    if condition.is_constant:
        return call_libm(name, *arguments) if condition.value else result
    return make_node("override", float, condition, result, *arguments, value=name)


def reinterpret_bits(value: Operand) -> Node:
    """Return the integer with the bits of a float, or the reverse."""
    return make_node("bitcast", int if to_node(value).type is float else float, value)


def _shift(operation: str, value: Node, count: int) -> Node:
    return make_node(operation, int, value, count)


def _evaluate_polynomial(terms: Sequence[float], x: Node) -> Node:
    result = to_node(terms[-1])
    for term in terms[-2::-1]:
        result = multiply_add(result, x, term)
    return result


def _reduce_argument(x: Node, parts: Sequence[float]) -> tuple[Node, Node]:
    """Divide `x` by the sum of `parts`. Return the nearest integer plus ROUNDING_BIAS, and the remainder."""
    biased = multiply_add(x, 1 / sum(parts), ROUNDING_BIAS)
    for part in parts:
        x = multiply_add(biased - ROUNDING_BIAS, -part, x)
    return biased, x


def _compute_shifted_sine(x: Node, quarter_turns: int) -> Node:
    biased, remainder = _reduce_argument(x, HALF_PI_PARTS)
    square = remainder * remainder
    sine = remainder * _evaluate_polynomial(SINE_TERMS, square)
    cosine = _evaluate_polynomial(COSINE_TERMS, square)
    quadrant = reinterpret_bits(biased)
    is_even = compare("eq", quadrant & 1, 0)
    value = select(is_even, cosine, sine) if quarter_turns else select(is_even, sine, cosine)
    sign = _shift("shl", quadrant + 1 if quarter_turns else quadrant, 62) & -(2**63)
    return reinterpret_bits(reinterpret_bits(value) ^ sign)


def compute_sin(x: Node) -> Node:
    return _override_with_libm(abs(x) > MAX_REDUCED_ANGLE, _compute_shifted_sine(x, 0), "sin", x)


def compute_cos(x: Node) -> Node:
    return _override_with_libm(abs(x) > MAX_REDUCED_ANGLE, _compute_shifted_sine(x, 1), "cos", x)


def compute_tan(x: Node) -> Node:
    return compute_sin(x) / compute_cos(x)


def _compute_power_of_two(biased: Node) -> Node:
    return reinterpret_bits(_shift("shl", reinterpret_bits(biased) + 1023, 52))


def compute_exp(x: Node) -> Node:
    biased, remainder = _reduce_argument(select(x > 710.0, 710.0, select(x < -746.0, -746.0, x)), LN2_PARTS)
    mantissa = multiply_add(remainder, _evaluate_polynomial(EXPM1_TERMS, remainder), 1.0)
    # The power of two has two factors, so that the product overflows and underflows correctly.
    half = multiply_add(biased - ROUNDING_BIAS, 0.5, ROUNDING_BIAS)
    return mantissa * _compute_power_of_two(half) * _compute_power_of_two(biased - (half - ROUNDING_BIAS))


def compute_tanh(x: Node) -> Node:
    biased, remainder = _reduce_argument(2.0 * select(abs(x) > 20.0, 20.0, abs(x)), LN2_PARTS)
    power = _compute_power_of_two(biased)
    expm1 = multiply_add(remainder * _evaluate_polynomial(EXPM1_TERMS, remainder), power, power - 1.0)
    return make_node("copysign", float, expm1 / (expm1 + 2.0), x)


def compute_log(x: Node) -> Node:
    is_subnormal = x < 2.0**-1022
    bits = reinterpret_bits(select(is_subnormal, x * 2.0**54, x))
    exponent_bits = _shift("ashr", bits - reinterpret_bits(math.sqrt(0.5)), 52)
    mantissa = reinterpret_bits(bits - _shift("shl", exponent_bits, 52))  # from sqrt(1/2) to sqrt(2)
    biased = reinterpret_bits(exponent_bits + reinterpret_bits(ROUNDING_BIAS))
    exponent = biased - select(is_subnormal, ROUNDING_BIAS + 54, ROUNDING_BIAS)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    low = multiply_add(ratio, _evaluate_polynomial(ATANH_TERMS, ratio * ratio), exponent * LN2_PARTS[1])
    result = select(x < math.inf, multiply_add(exponent, LN2_PARTS[0], low), x)
    return select(x > 0.0, result, select(compare("eq", x, 0.0), -math.inf, math.nan))


def compute_hypot(x: Node, y: Node) -> Node:
    result = make_node("sqrt", float, x * x + y * y)
    is_in_range = ((result > 1e-150) & (result < 1e150)) | compare("eq", abs(x) + abs(y), 0.0)
    return _override_with_libm(~is_in_range, result, "hypot", x, y)


def compute_fmod(x: Node, y: Node) -> Node:
    if not core.HAS_FMA:
        return call_libm("fmod", x, y)
    remainder = multiply_add(-make_node("trunc", float, abs(x) / abs(y)), abs(y), abs(x))  # exact, if in range
    is_in_range = (remainder >= 0.0) & (remainder < abs(y))
    return _override_with_libm(~is_in_range, make_node("copysign", float, remainder, x), "fmod", x, y)


def draw_uniform(state: Node) -> tuple[Node, Node]:
    """Return the next state of a SplitMix64 generator, and a multiple of 2**-52 in [0, 1)."""
    state = bits = state + wrap_integer(0x9E3779B97F4A7C15)
    for count, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ _shift("lshr", bits, count)) * wrap_integer(factor)
    bits ^= _shift("lshr", bits, 31)
    return state, reinterpret_bits(_shift("lshr", bits, 12) | reinterpret_bits(1.0)) - 1.0


def draw_normal(state: Node) -> tuple[Node, Node]:
    """Return the generator's next state, and a standard normal number by the Box-Muller transform."""
    state, radial = draw_uniform(state)
    state, angular = draw_uniform(state)
    radius = make_node("sqrt", float, -2.0 * compute_log(1.0 - radial))
    return state, radius * _compute_shifted_sine(math.tau * angular, 1)


# By their names in both math and NumPy. The scalar path uses these too, so that the two paths agree.
FUNCTIONS: dict[str, Callable[..., Node]] = {
    "sin": compute_sin,
    "cos": compute_cos,
    "tan": compute_tan,
    "exp": compute_exp,
    "log": compute_log,
    "tanh": compute_tanh,
    "hypot": compute_hypot,
}
