// The tensor-core instruction that every GPU from sm_80 on has, for 16-bit `Element`s.

// A warp adds a [16, 16] by [16, 8] product to `sum`. Thread 4 * r + q holds:
//   a:   columns 2q and 2q + 1 of rows r and r + 8, then the same 8 columns further on;
//   b:   rows 2q and 2q + 1 of column r, then the same 8 rows further on;
//   sum: columns 2q and 2q + 1 of row r, then of row r + 8.
void multiply_add(f32 (&sum)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#define MMA(type)                                                            \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])               \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (is_same<Element, f16>) {
    MMA("f16");
  } else {
    MMA("bf16");
  }
}

// a * b + c, for two Elements in each word.
u32 fma_pairs(u32 a, u32 b, u32 c) {
  if constexpr (is_same<Element, f16>) {
    asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  } else {
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  }
  return a;
}

// Starts to copy 16 bytes to shared memory, or to zero them.
void start_copy(void* to, const void* from, bool present = true) {
  const u32 address = __cvta_generic_to_shared(to);
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(from),
               "r"(present ? 16 : 0)
               : "memory");
}

void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int Pending>
void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

// Returns when the copies of the whole block have arrived.
void finish_copies() {
  asm volatile("cp.async.wait_all;" ::: "memory");
  __syncthreads();
}

// Four 8 by 8 matrices; each group of 8 threads gives the rows of one.
template <bool Transposed>
void load_matrices(u32 (&x)[4], const void* row) {
  const u32 address = __cvta_generic_to_shared(row);
#define LOAD(modifier)                                                                        \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" modifier ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])                               \
               : "r"(address)                                                                 \
               : "memory")
  if constexpr (Transposed) {
    LOAD(".trans");
  } else {
    LOAD("");
  }
}
