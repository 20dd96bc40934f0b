#include "compile/passes.h"
#include "ir/primitives.h"
#include "ir/rewrite.h"
#include "ir/rules.h"

namespace warploom::compile {
namespace {

using namespace ir;

// One thread, or one group of a GPU's, reduces each row.
constexpr std::int64_t few_rows = 32, chunk = 2048;

// A remainder costs two more kernels.
constexpr std::int64_t long_row = 1 << 17, long_ragged_row = 1 << 19;

}  // namespace

Graph split_reductions(const Graph& graph) {
  return rewrite(graph, [](const Tensor& /*original*/, const Tensor& x) {
    const auto* op = op_of<Reduce>(x);
    if (op == nullptr || example_of(element_count(x.dims())) > few_rows) return x;
    const Tensor& rows = input_of(x);
    const Dim &length = rows.dim(-1), chunks = length / chunk;
    const std::int64_t example = example_of(length);
    if (example < (example % chunk == 0 ? long_row : long_ragged_row) || chunks == 0) return x;

    const auto reduced = [&](const Tensor& terms) { return make<Reduce>({terms}, op->op); };
    const Dims leading = with_size(rows.dims(), -1, chunks);
    const Tensor head = reshape(slice(rows, -1, 0, chunks * chunk), leading + Dims{chunk});
    const Tensor partial = reshape(reduced(head), leading);
    if (length % chunk == 0) return reduced(partial);
    return reduced(concat({partial, reduced(slice(rows, -1, chunks * chunk, length))}, -1));
  });
}

}  // namespace warploom::compile
