// Stands before every shader: its arguments, memory of every type, and reductions.
// The generator defines Index, threads, subgroup and inline_operands.

#define UNROLL [[unroll]]
#define ROLLED [[dont_unroll]]
#define INFINITY uintBitsToFloat(0x7F800000u)
#define NOT_A_NUMBER uintBitsToFloat(0x7FC00000u)

// ---- Pointers ----
// Memory is reached by address and not through descriptors, whose range may be as little as 128 MiB.

#define Address uint64_t
#define POINTER(Name, Type, alignment) \
  layout(buffer_reference, std430, buffer_reference_align = alignment) buffer Name { Type value; }

POINTER(Byte, uint8_t, 1);
POINTER(Short, uint16_t, 2);
POINTER(Word, uint, 4);
POINTER(Long, uint64_t, 8);
POINTER(TwoWords, uvec2, 8);
POINTER(FourWords, uvec4, 16);

// ---- Arguments ----

// Must match `Arguments` in shader.h.
layout(push_constant) uniform Arguments {
  Address faults;
  uint step;
  uint first_group;
  uint end_group;
  uint64_t rows;
  Address more_operands;
  Address operands[inline_operands];
} args;

layout(local_size_x = threads) in;

// Subgroups are full, but nothing else says which invocations share one.
uint thread = gl_SubgroupID * subgroup + gl_SubgroupInvocationID;
uint group = args.first_group + gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x;

// Entry `index` of a table of addresses.
Address entry(Address table, uint64_t index) { return Long(table + index * 8).value; }

// Reports an index outside [0, limit).
bool in_range(int64_t index, uint64_t limit) {
  const bool fits = uint64_t(index) < limit;
  if (!fits) Word(args.faults).value = args.step + 1;
  return fits;
}

// Report values that are not finite.
void guard(float x) {
  if (floatBitsToUint(x) << 1 >= 0xFF000000u) Word(args.faults + 4).value = 1;
}
void guard(vec4 x) {
  if (any(greaterThanEqual(floatBitsToUint(x) << 1, uvec4(0xFF000000u)))) {
    Word(args.faults + 4).value = 1;
  }
}

// ---- Types, by the names that DType has ----
// Expressions compute in float, int64_t or bool. as_T rounds or wraps to what a T can hold, and
// only such a value may be stored.

// By its bits, since a driver may assume that floats are numbers.
bool is_nan(float x) { return floatBitsToUint(x) << 1 > 0xFF000000u; }

float round_off_bits(float x, uint count) {
  const uint bits = floatBitsToUint(x), unit = 1u << count;
  const uint rounded = (bits + unit / 2 - 1 + (bits >> count & 1)) & ~(unit - 1);
  return is_nan(x) ? NOT_A_NUMBER : uintBitsToFloat(rounded);
}

float as_f32(float x) { return x; }
float as_bf16(float x) { return round_off_bits(x, 16); }

// Vulkan leaves the direction of its own conversion open.
float as_f16(float x) {
  const float subnormal = roundEven(x * 16777216.0) * (1.0 / 16777216.0);
  const float rounded = abs(x) < 1.0 / 16384.0 ? subnormal : round_off_bits(x, 13);
  return abs(x) >= 65520.0 ? x * INFINITY : rounded;
}

int64_t to_integer(int64_t x) { return x; }
int64_t to_integer(bool x) { return x ? 1l : 0l; }
int64_t to_integer(float x) {
  if (abs(x) >= 9223372036854775808.0) return 0x7FFFFFFFFFFFFFFFl ^ (x < 0 ? -1l : 0l);
  return is_nan(x) ? 0l : int64_t(x);
}

// With a plain conversion, Mesa 22 gets later comparisons with constants wrong.
int64_t widen(int x) { return packInt2x32(ivec2(x, x >> 31)); }

int64_t as_i64(int64_t x) { return x; }
int64_t as_i32(int64_t x) { return widen(int(x)); }
int64_t as_i8(int64_t x) { return widen(bitfieldExtract(int(x), 0, 8)); }
int64_t as_u8(int64_t x) { return x & 255; }

vec4 unpack_f16(uvec2 words) { return vec4(unpackHalf2x16(words.x), unpackHalf2x16(words.y)); }
vec4 unpack_bf16(uvec2 words) {
  return uintBitsToFloat((words.xxyy << uvec4(16, 0, 16, 0)) & 0xFFFF0000u);
}

// These two take any values, and round them cheaply.
uvec2 pack_f16(vec4 x) { return uvec2(packHalf2x16(x.xy), packHalf2x16(x.zw)); }
uvec2 pack_bf16(vec4 x) {
  const uvec4 bits = floatBitsToUint(x);
  const uvec4 rounded = (min(bits & 0x7FFFFFFFu, 0x7FC00000u) + 0x8000u) | (bits & 0x80000000u);
  return rounded.xz >> 16 | (rounded.yw & 0xFFFF0000u);
}

float load_f32(Address a) { return uintBitsToFloat(Word(a).value); }
float load_f16(Address a) { return unpackHalf2x16(uint(Short(a).value)).x; }
float load_bf16(Address a) { return uintBitsToFloat(uint(Short(a).value) << 16); }
int64_t load_i64(Address a) { return int64_t(Long(a).value); }
int64_t load_i32(Address a) { return widen(int(Word(a).value)); }
int64_t load_u8(Address a) { return widen(int(Byte(a).value)); }
int64_t load_i8(Address a) { return as_i8(load_u8(a)); }
bool load_bool(Address a) { return uint(Byte(a).value) != 0; }

vec4 load4_f32(Address a) { return uintBitsToFloat(FourWords(a).value); }
vec4 load4_f16(Address a) { return unpack_f16(TwoWords(a).value); }
vec4 load4_bf16(Address a) { return unpack_bf16(TwoWords(a).value); }

void store_f32(Address a, float x) { Word(a).value = floatBitsToUint(x); }
void store_f16(Address a, float x) { Short(a).value = uint16_t(packHalf2x16(vec2(x, 0))); }
void store_bf16(Address a, float x) { Short(a).value = uint16_t(floatBitsToUint(x) >> 16); }
void store_i64(Address a, int64_t x) { Long(a).value = uint64_t(x); }
void store_i32(Address a, int64_t x) { Word(a).value = uint(x); }
void store_u8(Address a, int64_t x) { Byte(a).value = uint8_t(uint(x)); }
void store_i8(Address a, int64_t x) { store_u8(a, x); }
void store_bool(Address a, bool x) { store_u8(a, to_integer(x)); }

void store4_f32(Address a, vec4 x) { FourWords(a).value = floatBitsToUint(x); }
void store4_f16(Address a, vec4 x) { TwoWords(a).value = pack_f16(x); }
void store4_bf16(Address a, vec4 x) { TwoWords(a).value = pack_bf16(x); }

// ---- Products ----

float add_dot(float sum, vec4 a, vec4 b) {
  return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}

// sum + b * a, with no separate addition.
vec4 add_product(vec4 sum, mat4 b, vec4 a) {
  return fma(b[3], a.wwww, fma(b[2], a.zzzz, fma(b[1], a.yyyy, fma(b[0], a.xxxx, sum))));
}

// ---- Reductions ----

// Defines a function that combines a value across each aligned team of threads, whose size is a
// power of two, and gives every one the result. The whole workgroup must call it.
#define REDUCTION(name, Type, combine)                                            \
  shared Type name##_partials[threads / subgroup];                                \
  Type name(Type x, const uint team) {                                            \
    for (uint apart = 1; apart < min(team, subgroup); apart *= 2) {               \
      x = combine(x, subgroupShuffleXor(x, apart));                               \
    }                                                                             \
    if (team > subgroup) {                                                        \
      barrier();                                                                  \
      if (gl_SubgroupInvocationID == 0) name##_partials[gl_SubgroupID] = x;       \
      barrier();                                                                  \
      const uint count = team / subgroup, first = gl_SubgroupID / count * count;  \
      x = name##_partials[first];                                                 \
      for (uint i = 1; i < count; ++i) x = combine(x, name##_partials[first + i]); \
    }                                                                             \
    return x;                                                                     \
  }
