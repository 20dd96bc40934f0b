// The weights of few_row_matmul.cuh, when they have the type of its other operand.
// The generator defines rhs_stride.

using Eight = Vector<u32, 4>;

struct Weights {
  static constexpr int run = 1, resident_blocks = 2;

  Weights(const Args& args, i64 first_row, int /*first_column*/)
      : rows(args.operand<Element>(0) + first_row * rhs_stride) {}

  // Weights are used once, so they bypass L1. Being volatile keeps the load ahead of the wait.
  void load(int part, int column, int at, Eight (&loaded)[run]) const {
    Eight& x = loaded[0];
    asm volatile("ld.global.L1::no_allocate.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x.lane[0]), "=r"(x.lane[1]), "=r"(x.lane[2]), "=r"(x.lane[3])
                 : "l"(rows + (i64{part} * n + column) * rhs_stride + at));
  }

  const Element* rows;
};
