// Hopper's asynchronous machinery: barriers in shared memory, the tensor copy engine, and the
// fences around warpgroup matmuls. Shared memory is addressed by 32-bit offsets.

struct alignas(64) TensorMap {
  u64 opaque[16];
};

u32 rank_in_cluster() {
  u32 rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

void meet_cluster() {
  asm volatile("barrier.cluster.arrive.aligned;\nbarrier.cluster.wait.aligned;" ::: "memory");
}

// A phase ends when `arrivals` threads have arrived, and the bytes that they expected have too.
struct Barrier {
  void initialise(u32 arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals));
  }

  // Before its memory holds anything else. The hardware caches a barrier, and may write it back.
  void retire() const {
    asm volatile("mbarrier.inval.shared::cta.b64 [%0];" ::"r"(address) : "memory");
  }

  void arrive_expecting(u32 bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }

  void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }

  // Once this thread's copies by start_copy have ended.
  void arrive_after_copies() const {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address) : "memory");
  }

  // At the same barrier of a block of the cluster.
  void arrive_in(u32 rank) const {
    asm volatile(
        "{\n.reg .b32 remote;\nmapa.shared::cluster.u32 remote, %0, %1;\n"
        "mbarrier.arrive.shared::cluster.b64 _, [remote];\n}" ::"r"(address),
        "r"(rank)
        : "memory");
  }

  // Returns once the latest phase with this parity has ended.
  void wait(u32 parity) const {
    asm volatile(
        "{\n.reg .pred done;\nagain:\nmbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra again;\n}" ::"r"(address),
        "r"(parity)
        : "memory");
  }

  u32 address;
};

// The block's dynamic shared memory, as stages that one thread fills and the others empty in turn.
template <int Stages, int StageBytes>
struct Ring {
  static u32 base() {
    extern __shared__ __align__(1024) u8 ring_bytes[];
    return __cvta_generic_to_shared(ring_bytes);
  }

  u32 data() const { return base() + stage * StageBytes; }
  Barrier filled() const { return {base() + Stages * StageBytes + stage * 16}; }
  Barrier emptied() const { return {filled().address + 8}; }

  void initialise(u32 readers, u32 writers = 1) {
    for (; stage < Stages; ++stage) {
      filled().initialise(writers);
      emptied().initialise(readers);
    }
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }

  void advance() {
    stage = stage + 1 == Stages ? 0 : stage + 1;
    parity ^= stage == 0;
  }

  void skip(int count) {
    parity ^= (stage + count) / Stages % 2;
    stage = (stage + count) % Stages;
  }

  u32 stage = 0, parity = 0;
};

// The shuffle tells the compiler that a whole warp takes one branch.
int warpgroup() { return __shfl_sync(all_lanes, threadIdx.x / 128, 0); }

void prefetch(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// Starts to copy the box at `at` to shared memory: this block's, or both of a pair's.
template <bool ToPair>
void start_box_copy(u32 to, const TensorMap& map, const int (&at)[5], Barrier arrived) {
#define COPY_BOX(modifier, operand)                                                                \
  asm volatile(                                                                                    \
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes" modifier       \
      " [%0], [%1, {%2, %3, %4, %5, %6}], [%7]" operand ";" ::"r"(to),                             \
      "l"(&map), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4]), "r"(arrived.address), \
      "h"(static_cast<unsigned short>(3))                                                          \
      : "memory")
  if constexpr (ToPair) {
    COPY_BOX(".multicast::cluster", ", %8");
  } else {
    COPY_BOX("", "");
  }
}

// How wgmma finds rows of 128 bytes that the copy engine has swizzled, in groups of eight. Only
// a transposed operand spans several panels of such rows.
u64 matrix_at(u32 address, u32 panel_bytes = 16) {
  return u64{1} << 62 | u64{1024 / 16} << 32 | panel_bytes / 16 << 16 | (address & 0x3FFFF) / 16;
}

void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
void end_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Returns when at most `Pending` groups of products are still running.
template <int Pending>
void wait_for_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// The compiler does not know that wgmma writes its sums late; this keeps their uses in order.
template <int N>
void pin(f32 (&sums)[N]) {
#pragma unroll
  for (int i = 0; i < N; ++i) asm volatile("" : "+f"(sums[i])::"memory");
}

// An operand in registers must be whole before begin_products().
template <int N>
void pin(u32 (&operand)[N]) {
#pragma unroll
  for (int i = 0; i < N; ++i) asm volatile("" : "+r"(operand[i])::"memory");
}
