// The scalar ops, by the names that ScalarOp has. Vulkan promises little of its own sin, cos, tanh,
// pow and mod, so those are written out.

float op_neg(float x) { return -x; }
float op_abs(float x) { return abs(x); }
float op_sqrt(float x) { return sqrt(x); }
float op_rsqrt(float x) { return inversesqrt(x); }
float op_floor(float x) { return floor(x); }
float op_ceil(float x) { return ceil(x); }
float op_round(float x) { return roundEven(x); }
float op_add(float a, float b) { return a + b; }
float op_sub(float a, float b) { return a - b; }
float op_mul(float a, float b) { return a * b; }
float op_min(float a, float b) { return is_nan(a) || is_nan(b) ? NOT_A_NUMBER : min(a, b); }
float op_max(float a, float b) { return is_nan(a) || is_nan(b) ? NOT_A_NUMBER : max(a, b); }

float op_exp(float x) { return is_nan(x) ? x : exp(x); }

float op_log(float x) {
  if (x == 0) return -INFINITY;
  return x < 0 || is_nan(x) ? NOT_A_NUMBER : x == INFINITY ? x : log(x);
}

// A GPU multiplies by the reciprocal. One correction makes whole quotients whole again.
float op_div(float a, float b) {
  precise float quotient = a / b;
  precise float corrected = quotient + fma(-quotient, b, a) / b;
  return is_nan(corrected) ? quotient : corrected;
}

// Exact: long division of the mantissas.
float op_mod(float a, float b) {
  if (is_nan(a) || is_nan(b) || abs(a) == INFINITY || b == 0) return NOT_A_NUMBER;
  if (abs(a) < abs(b)) return a;
  int high, low;
  uint64_t rest = uint(frexp(abs(a), high) * 16777216.0);
  const uint64_t divisor = uint(frexp(abs(b), low) * 16777216.0);
  for (int gap = high - low; gap >= 0; gap -= 32) rest = (rest << min(gap, 32)) % divisor;
  return sign(a) * ldexp(float(uint(rest)) / 16777216.0, low);
}

float op_pow(float a, float b) {
  if (b == 0 || a == 1 || (a == -1 && abs(b) == INFINITY)) return 1;
  const bool is_whole = b == floor(b), is_odd = is_whole && b / 2 != floor(b / 2);
  if (a < 0 && a != -INFINITY && !is_whole) return NOT_A_NUMBER;
  const float magnitude = op_exp(b * op_log(abs(a)));
  return is_odd && floatBitsToInt(a) < 0 ? -magnitude : magnitude;
}

// |x| / 2 pi, less its whole part, in units of 2^-64. For |x| of at least 1/2.
uint64_t turns_of(float x) {
  // The binary places of 1 / 2 pi.
  const uint64_t first = 0x28BE60DB9391054Aul, second = 0x7F09D5F47D4D3770ul,
                 third = 0x36D8A5664F10E410ul;
  const uint bits = floatBitsToUint(x), place = (bits >> 23 & 255) + 64 - 150, shift = place % 64;
  const uint64_t upper = place < 64 ? 0ul : place < 128 ? first : second;
  const uint64_t lower = place < 64 ? first : place < 128 ? second : third;
  return uint64_t((bits & 0x7FFFFFu) | 0x800000u) * (upper << shift | lower >> 1 >> (63 - shift));
}

// sin(|x| + quarters * pi / 2)
float shifted_sine(float x, uint quarters) {
  float r = abs(x);
  if (r > 0.75) {
    const uint64_t turns = turns_of(x);
    quarters += uint((turns + (1ul << 61)) >> 62);
    r = float(int(uint(turns >> 30))) * (1.57079632679 / 4294967296.0);
  }
  const float s = r * r;
  const float sine = r + r * s * (-1. / 6 + s * (1. / 120 + s * (-1. / 5040 + s * (1. / 362880))));
  const float cosine = 1 + s * (-0.5 + s * (1. / 24 + s * (-1. / 720 + s * (1. / 40320))));
  const float y = quarters % 2 == 0 ? sine : cosine;
  return is_nan(x) || abs(x) == INFINITY ? NOT_A_NUMBER : quarters % 4 < 2 ? y : -y;
}

float op_sin(float x) { return shifted_sine(x, x < 0 ? 2 : 0); }
float op_cos(float x) { return shifted_sine(x, 1); }

float op_sigmoid(float x) { return 1 / (1 + op_exp(-x)); }
float op_silu(float x) { return x * op_sigmoid(x); }
float op_gelu_tanh(float x) { return x * op_sigmoid(1.59576912 * (x + 0.044715 * x * x * x)); }

float op_tanh(float x) {
  const float s = x * x;
  const float series = x + x * s * (-1. / 3 + s * (2. / 15 + s * (-17. / 315 + s * (62. / 2835))));
  return abs(x) < 0.25 ? series : 2 * op_sigmoid(2 * x) - 1;
}

// 1 - erf(|x|), by formula 7.1.26 of Abramowitz and Stegun.
float erf_tail(float x) {
  const float t = 1 / (1 + 0.3275911 * abs(x));
  return t * exp(-x * x) *
         (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
}

float op_erf(float x) {
  const float s = x * x;
  const float series = 1.128379167 * x * (1 + s * (-1. / 3 + s * (0.1 + s * (-1. / 42 + s / 216))));
  return abs(x) < 0.25 || is_nan(x) ? series : sign(x) * (1 - erf_tail(x));
}

float op_gelu(float x) {
  const float tail = 0.5 * erf_tail(x * 0.70710678);
  return x * (x < 0 ? tail : 1 - tail);
}

int64_t op_neg(int64_t x) { return -x; }
int64_t op_abs(int64_t x) { return x < 0 ? -x : x; }
int64_t op_add(int64_t a, int64_t b) { return a + b; }
int64_t op_sub(int64_t a, int64_t b) { return a - b; }
int64_t op_mul(int64_t a, int64_t b) { return a * b; }
int64_t op_min(int64_t a, int64_t b) { return a < b ? a : b; }
int64_t op_max(int64_t a, int64_t b) { return a > b ? a : b; }

int64_t op_div(int64_t a, int64_t b) {
  const int64_t quotient = a / (b == 0 || b == -1 ? 1l : b);
  return b == 0 ? 0l : b == -1 ? -a : quotient;
}
int64_t op_mod(int64_t a, int64_t b) { return b == 0 ? 0l : a - op_div(a, b) * b; }
#define op_bit_and(a, b) (a & b)
#define op_bit_or(a, b) (a | b)
#define op_bit_xor(a, b) (a ^ b)
int64_t op_shift_left(int64_t a, int64_t b) { return b < 0 || b > 63 ? 0l : a << int(b); }
int64_t op_shift_right(int64_t a, int64_t b) { return a >> (b < 0 || b > 63 ? 63 : int(b)); }

#define op_equal(a, b) (a == b)
#define op_not_equal(a, b) (a != b)
bool op_less(float a, float b) { return a < b; }
bool op_less(int64_t a, int64_t b) { return a < b; }
bool op_less(bool a, bool b) { return !a && b; }
bool op_less_equal(float a, float b) { return a <= b; }
bool op_less_equal(int64_t a, int64_t b) { return a <= b; }
bool op_less_equal(bool a, bool b) { return !a || b; }
#define op_logical_and(a, b) (a && b)
#define op_logical_or(a, b) (a || b)
#define op_logical_not(x) (!x)
#define op_select(condition, a, b) (condition ? a : b)
