// What the kernels of backends/gpu_common need beyond the prelude. They become the members of a
// struct that derives from Dialect, which is how their functions all see the arguments.

using uint = u32;

#define INFINITY INFINITY_F32
#define UNROLL _Pragma("unroll")
#define HOT_LOOP UNROLL

#define SHARED(Type, name, count)  \
  static Type* name##_memory() {   \
    __shared__ Type memory[count]; \
    return memory;                 \
  }                                \
  Type* const name = name##_memory()

// A team is a warp, or the whole block.
#define REDUCTION(name, Type, op)                                \
  Type name(Type x, uint team) {                                 \
    const auto join = [](Type a, Type b) { return op(a, b); };   \
    __shared__ Type partials[threads / 32];                      \
    if (team == 32) return reduce_across<32>(x, partials, join); \
    __syncthreads();                                             \
    return reduce_across<threads>(x, partials, join);            \
  }

struct vec2 {
  float x, y;

  vec2() = default;
  constexpr vec2(float x, float y) : x(x), y(y) {}
  vec2 operator+(vec2 other) const { return {x + other.x, y + other.y}; }
};

struct Dialect {
  const Args& args;
  const uint thread = threadIdx.x, group = blockIdx.x;

  bool in_range(i64 index, u64 limit) const { return args.in_range(index, limit); }
  static void barrier() { __syncthreads(); }
  static void atomicAdd(uint& sum, uint x) { ::atomicAdd(&sum, x); }
  static bool is_nan(float x) { return x != x; }
  static int floatBitsToInt(float x) { return __float_as_int(x); }
  static auto min(auto a, auto b) { return a < b ? a : b; }
  static auto max(auto a, auto b) { return a > b ? a : b; }

  static vec2 turn(float fraction) {
    vec2 point;
    sincospif(2 * fraction, &point.y, &point.x);
    return point;
  }
};
