"""The static functions of the exported source.

In double precision they repeat the operations of `_kernel/math.pxi`, so that results agree to the bit. With libm's
tanh, a chaotic recurrent network would diverge from the policy, and saturated outputs would tie differently.
"""

DOUBLE_MULTIPLY_ADD = """\
#if DBL_MANT_DIG < 53
#error "double is too narrow on this target; export the policy with --float32"
#endif

/* The default repeats the rounding of the machine that exported the policy. 0 is faster without FMA hardware. */
#ifndef BLUESANE_USE_FMA
#define BLUESANE_USE_FMA $has_fma
#endif

static real multiply_add(real a, real b, real c)
{
#if BLUESANE_USE_FMA
    return fma(a, b, c);
#else
    real product = a * b;
    return product + c;
#endif
}"""

FLOAT_MULTIPLY_ADD = """\
static real multiply_add(real a, real b, real c)
{
    return a * b + c;
}"""

CLAMP = """\
/* Limits a sum to the range beyond which a neuron is saturated. A NaN becomes the upper limit. */
static real clamp(real sum)
{
    const real limit = $sum_limit;
    return sum < limit ? (sum > -limit ? sum : -limit) : limit;
}"""

DOUBLE_ACTIVATE = """\
/* The $activation function, with the exponential as power * upper / lower: a power of 2 times a rational fit. */
static real activate(real sum)
{
    const real gain = $gain;
    real exponent = rint(clamp(sum) * gain);
    real power = ldexp(1, (int)exponent);
    real r = multiply_add(clamp(sum), gain, -exponent);
    real z = r * r;
    real odd = multiply_add(z + 874.8001404202922, z, 65555.96262442159);
    real even = multiply_add(multiply_add(z, 43.30251068623498, 10097.461425708074), z, 189154.52435791053);
    real upper = multiply_add(r, odd, even);
    real lower = multiply_add(-r, odd, even);
    return $formula / multiply_add(power, upper, lower);
}"""

FLOAT_ACTIVATE = """\
static real activate(real sum)
{
    return $formula;
}"""

# The values of the placeholders above, by activation and by float32. In single precision, sums are clamped where
# double precision saturates, so that FLOAT_SELECT sees the same ties as the policy.
ACTIVATION_VALUES = {
    ("tanh", False): {
        "sum_limit": "300",
        "gain": "2 * 1.4426950408889634",
        "formula": "multiply_add(power, upper, -lower)",
    },
    ("logistic", False): {"sum_limit": "300", "gain": "1.4426950408889634", "formula": "power * upper"},
    ("tanh", True): {"sum_limit": "18.7f", "formula": "tanhf(clamp(sum))"},
    ("logistic", True): {"sum_limit": "37.4f", "formula": "1 / (1 + expf(-clamp(sum)))"},
}

ADD_INPUT = """\
/* Scales one input, and adds its terms to the sums. */
static void add_input(real *sums, size_t index, real value)
{
    real input = multiply_add(value, input_scale[index], input_offset[index]);
    size_t i;
    if (fabs$suffix(input) > 0) {
        for (i = 0; i < COLUMN_COUNT; i++) sums[i] = multiply_add(input_weights[index][i], input, sums[i]);
    }
}"""

ADD_ARRAY = """\
static void add_array(real *sums, size_t first_index, const real *values, size_t count)
{
    size_t i;
    for (i = 0; i < count; i++) add_input(sums, first_index + i, values[i]);
}"""

ADD_CHOICE = """\
/* Adds a choice, counted from 0, as one-hot inputs. */
static void add_choice(real *sums, size_t first_index, real choice, size_t count)
{
    size_t i;
    for (i = 0; i < count; i++) add_input(sums, first_index + i, fabs$suffix(choice - (real)i) < 0.5$suffix ? 1 : 0);
}"""

DOUBLE_SELECT = """\
/* Returns the index of the first largest output. */
static real select_choice(const real *outputs, size_t count)
{
    size_t i, best = 0;
    for (i = 1; i < count; i++) {
        if (outputs[i] > outputs[best]) best = i;
    }
    return (real)best;
}"""

FLOAT_SELECT = """\
/* Returns the index of the first largest output. Floats saturate sooner than doubles, so the sums break ties. */
static real select_choice(const real *outputs, const real *sums, size_t count)
{
    size_t i, best = 0;
    for (i = 1; i < count; i++) {
        if (outputs[i] > outputs[best] || (outputs[i] >= outputs[best] && clamp(sums[i]) > clamp(sums[best]))) best = i;
    }
    return (real)best;
}"""

ROUND_TO_FLOAT32 = """\
static real round_to_float32(real value)
{
    volatile float rounded = (float)value; /* a vectorizer may drop a cast there and back */
    return (real)rounded;
}"""

ROUND_TO_FLOAT16 = """\
/* Rounds to 11 significant bits, and to a multiple of 2^-24. */
static real round_to_float16(real value)
{
    int exponent;
    (void)frexp$suffix(value, &exponent);
    exponent = exponent < -13 ? -24 : exponent - 11;
    return ldexp$suffix(rint$suffix(ldexp$suffix(value, -exponent)), exponent);
}"""
