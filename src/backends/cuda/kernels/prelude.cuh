// Stands before every generated kernel. It includes no header, which keeps NVRTC fast.

// ---- Types, by the names that DType has ----

using f32 = float;
using i64 = long long;
using i32 = int;
using i8 = signed char;
using u8 = unsigned char;
using u32 = unsigned;
using u64 = unsigned long long;
struct f16 {
  unsigned short bits;
};
struct bf16 {
  unsigned short bits;
};
struct fp8 {
  u8 bits;
};

// GLSL's words, for the source that backends/gpu_common writes.
using int64_t = i64;
using uint64_t = u64;
f32 uintBitsToFloat(u32 bits) { return __uint_as_float(bits); }

template <typename A, typename B>
constexpr bool is_same = false;
template <typename A>
constexpr bool is_same<A, A> = true;

template <typename T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vector {
  T lane[N];
};

template <int N, typename T>
Vector<T, N>& vector_at(T* address) {
  return *reinterpret_cast<Vector<T, N>*>(address);
}

// Stored values widen to f32, i64 or bool, the three types that expressions compute in.
f32 widen(f32 x) { return x; }
f32 widen(bf16 x) { return __uint_as_float(u32{x.bits} << 16); }
f32 widen(f16 x) {
  f32 wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
}
i64 widen(i64 x) { return x; }
i64 widen(i32 x) { return x; }
i64 widen(i8 x) { return x; }
i64 widen(u8 x) { return x; }
bool widen(bool x) { return x; }

// Two floats at once, the first in the low bits.
template <typename T>
u32 narrow_pair(f32 low, f32 high) {
  u32 pair;
  if constexpr (is_same<T, f16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else if constexpr (is_same<T, bf16>) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    unsigned short bytes;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(bytes) : "f"(high), "f"(low));
    pair = bytes;
  }
  return pair;
}

template <typename T, typename Wide>
T narrow(Wide x) {
  if constexpr (is_same<T, fp8>) {
    return {static_cast<u8>(narrow_pair<fp8>(x, 0))};
  } else if constexpr (is_same<T, f16>) {
    f16 result;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(static_cast<f32>(x)));
    return result;
  } else if constexpr (is_same<T, bf16>) {
    bf16 result;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result.bits) : "f"(static_cast<f32>(x)));
    return result;
  } else if constexpr (is_same<Wide, f32> && !is_same<T, f32> && !is_same<T, bool>) {
    return static_cast<T>(x == x ? __float2ll_rz(x) : 0);
  } else {
    return static_cast<T>(x);
  }
}

template <typename T, typename Wide, int N>
Vector<T, N> narrow_all(const Wide (&x)[N]) {
  constexpr bool is_half = is_same<T, f16> || is_same<T, bf16>;
  if constexpr (is_half || (is_same<T, fp8> && N >= 4)) {
    Vector<u32, sizeof(T) * N / 4> words = {};
#pragma unroll
    for (int j = 0; j < N; j += 2) {
      words.lane[j * sizeof(T) / 4] |= narrow_pair<T>(x[j], x[j + 1]) << j * sizeof(T) % 4 * 8;
    }
    return __builtin_bit_cast(Vector<T, N>, words);
  } else {
    Vector<T, N> result;
#pragma unroll
    for (int j = 0; j < N; ++j) result.lane[j] = narrow<T>(x[j]);
    return result;
  }
}

// The compiler would branch around all the work for a store, and so could not overlap it with that
// for the next.
template <bool IsGlobal, typename T, int N>
void store_if(bool condition, T* address, const Vector<T, N>& values) {
  if constexpr (IsGlobal && sizeof values == 16) {
    const auto words = __builtin_bit_cast(Vector<u32, 4>, values);
    asm volatile(
        "{\n.reg .pred p;\nsetp.ne.b32 p, %0, 0;\n@p st.global.v4.b32 [%1], {%2, %3, %4, %5};\n}" ::
            "r"(int{condition}),
        "l"(address), "r"(words.lane[0]), "r"(words.lane[1]), "r"(words.lane[2]), "r"(words.lane[3])
        : "memory");
  } else if (condition) {
    vector_at<N>(address) = values;
  }
}

#define INFINITY_F32 __int_as_float(0x7F800000)

// ---- Arguments ----

enum class Place : i32 { alone, leads, joins };

struct Faults {
  i32 bad_index, overflow;
};

struct Args {
  void* workspace;
  i32* counters;
  Faults* faults;
  i32 step;
  Place place;
  i64 rows;
  void* operands[operand_count];
  i64 sizes[size_count + 1];  // No array may be empty.

  template <typename T>
  T* operand(int index) const {
    return static_cast<T*>(operands[index]);
  }

  // Reports an index outside [0, limit).
  bool in_range(i64 index, i64 limit) const {
    if (static_cast<u64>(index) < static_cast<u64>(limit)) return true;
    faults->bad_index = step + 1;
    return false;
  }

  // These two report values that are not finite, and pass them on.
  f16 guard(bool active, f16 value) const {
    if (active && (value.bits & 0x7C00) == 0x7C00) faults->overflow = 1;
    return value;
  }

  // Zero times an infinity is NaN, so one instruction checks two values. Nothing branches.
  template <int N>
  Vector<f16, N> guard(bool active, const Vector<f16, N>& values) const {
    const auto pairs = __builtin_bit_cast(Vector<u32, N / 2>, values);
    u32 sum = 0;
#pragma unroll
    for (int j = 0; j < N / 2; ++j) {
      asm("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(sum) : "r"(pairs.lane[j]), "r"(0));
    }
    asm volatile("{\n.reg .pred p;\nsetp.ne.b32 p, %0, 0;\n@p st.global.b32 [%1], %0;\n}" ::"r"(
                     active ? sum : 0),
                 "l"(&faults->overflow));
    return values;
  }
};

// ---- Overlapping launches ----

void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// The whole block takes part.
void prefetch_to_l2(const u8* first, int bytes) {
  for (int at = threadIdx.x * 128; at < bytes; at += blockDim.x * 128) prefetch_to_l2(first + at);
}

// Gains and biases would otherwise come from memory while the whole GPU waits for them.
void prefetch_small_weights(const Args& args);

// A kernel may start while earlier ones still run. Until wait_for_earlier_steps returns, it may
// read only what is fixed or settled (see surroundings.h), and may write nothing.
//
// The hardware can only wait for the whole of the step before. So for independent steps to run side
// by side, the first lets the others start once its own wait is over, and they wait when they end.
struct StepOrder {
  explicit StepOrder(const Args& args) : args(args) {
    if (args.place != Place::leads) let_next_start();
    if (blockIdx.x == 0) prefetch_small_weights(args);
  }

  ~StepOrder() {
    if (args.place == Place::joins && blockIdx.x == gridDim.x - 1) wait();
  }

  void wait_for_earlier_steps() const {
    if (args.place == Place::joins) return __threadfence();  // L1 may hold older values.
    wait();
    if (args.place == Place::leads) let_next_start();
  }

  static void let_next_start() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
  }

  static void wait() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  }

  const Args& args;
};

// ---- Scalar ops, by the names that ScalarOp has ----

f32 op_neg(f32 x) { return -x; }
f32 op_abs(f32 x) { return fabsf(x); }
f32 op_exp(f32 x) { return expf(x); }
f32 op_log(f32 x) { return logf(x); }
f32 op_sqrt(f32 x) { return sqrtf(x); }
f32 op_rsqrt(f32 x) { return rsqrtf(x); }
f32 op_sin(f32 x) { return sinf(x); }
f32 op_cos(f32 x) { return cosf(x); }
f32 op_tanh(f32 x) { return tanhf(x); }
f32 op_erf(f32 x) { return erff(x); }
f32 op_sigmoid(f32 x) { return __fdividef(1, 1 + __expf(-x)); }
f32 op_silu(f32 x) { return x * op_sigmoid(x); }
// max(x, 0) - t * Phi(-t) for t = |x|, with a polynomial for log2 Phi(-t). That is within 2e-7 of
// the definition, like the form with erf, in half its instructions.
f32 op_gelu(f32 x) {
  const f32 t = fminf(fabsf(x), 6.5f);
  f32 tail = 3.09103998e-5f * t - 7.45755213e-4f;
  tail = ((tail * t + 7.98900332e-3f) * t - 0.0532465465f) * t - 0.458913326f;
  tail = (tail * t - 1.15114892f) * t - 0.999998987f;
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(tail));
  return (x < 0 ? 0 : x) - t * tail;
}
f32 op_gelu_tanh(f32 x) { return x * op_sigmoid(1.59576912f * (x + 0.044715f * x * x * x)); }
f32 op_floor(f32 x) { return floorf(x); }
f32 op_ceil(f32 x) { return ceilf(x); }
f32 op_round(f32 x) { return rintf(x); }
f32 op_add(f32 a, f32 b) { return a + b; }
f32 op_sub(f32 a, f32 b) { return a - b; }
f32 op_mul(f32 a, f32 b) { return a * b; }
f32 op_div(f32 a, f32 b) { return a / b; }
f32 op_mod(f32 a, f32 b) { return fmodf(a, b); }
f32 op_min(f32 a, f32 b) { return a < b || a != a ? a : b; }
f32 op_max(f32 a, f32 b) { return a > b || a != a ? a : b; }
f32 op_pow(f32 a, f32 b) { return powf(a, b); }

// Unsigned arithmetic wraps, where signed overflow would be undefined.
i64 op_neg(i64 x) { return 0 - static_cast<u64>(x); }
i64 op_abs(i64 x) { return x < 0 ? op_neg(x) : x; }
i64 op_add(i64 a, i64 b) { return static_cast<u64>(a) + b; }
i64 op_sub(i64 a, i64 b) { return static_cast<u64>(a) - b; }
i64 op_mul(i64 a, i64 b) { return static_cast<u64>(a) * b; }
i64 op_div(i64 a, i64 b) { return b == 0 ? 0 : b == -1 ? op_neg(a) : a / b; }
i64 op_mod(i64 a, i64 b) { return b == 0 || b == -1 ? 0 : a % b; }
i64 op_min(i64 a, i64 b) { return a < b ? a : b; }
i64 op_max(i64 a, i64 b) { return a > b ? a : b; }
i64 op_bit_and(i64 a, i64 b) { return a & b; }
i64 op_bit_or(i64 a, i64 b) { return a | b; }
i64 op_bit_xor(i64 a, i64 b) { return a ^ b; }
i64 op_shift_left(i64 a, i64 b) { return b < 0 || b > 63 ? 0 : static_cast<u64>(a) << b; }
i64 op_shift_right(i64 a, i64 b) { return a >> (b < 0 || b > 63 ? 63 : b); }

bool op_equal(auto a, auto b) { return a == b; }
bool op_not_equal(auto a, auto b) { return a != b; }
bool op_less(auto a, auto b) { return a < b; }
bool op_less_equal(auto a, auto b) { return a <= b; }
bool op_logical_and(bool a, bool b) { return a && b; }
bool op_logical_or(bool a, bool b) { return a || b; }
bool op_logical_not(bool x) { return !x; }
auto op_select(bool condition, auto a, auto b) { return condition ? a : b; }

// ---- Reductions ----

constexpr u32 all_lanes = 0xFFFFFFFF;

// Combines `value` across each aligned group of Threads threads, and gives every one the result.
// The whole block must call it. `partials` is shared memory with a place for each warp.
template <int Threads, typename T, typename Combine>
T reduce_across(T value, T* partials, Combine combine) {
#pragma unroll
  for (int distance = (Threads < 32 ? Threads : 32) / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(all_lanes, value, distance));
  }
  if constexpr (Threads > 32) {
    if (threadIdx.x % 32 == 0) partials[threadIdx.x / 32] = value;
    __syncthreads();
    const T* group = partials + threadIdx.x / Threads * (Threads / 32);
    value = group[0];
#pragma unroll
    for (int warp = 1; warp < Threads / 32; ++warp) value = combine(value, group[warp]);
  }
  return value;
}
