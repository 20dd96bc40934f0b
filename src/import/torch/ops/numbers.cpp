// Nodes that give numbers, and those that assert something of them.

#include "import/torch/arithmetic.h"
#include "import/torch/operators.h"

namespace warploom::torch {
namespace {

const Size* declared_number(const Call& c) {
  const auto found = c.body().integers.find(c.result_count() == 1 ? c.node().results[0] : "");
  return found == c.body().integers.end() ? nullptr : &found->second;
}

Values arithmetic(const Call& c) {
  return {calculate(c.node().target, c[0].kind == Value::Kind::list ? c[0].items : c.arguments)};
}

Values item(const Call& c) {
  const Size* size = declared_number(c);
  return {number_in(c.self(), size == nullptr || c.context().may_be_negative(*size))};
}

/// How PyTorch would have laid the tensor out, which only the file can say.
const TensorMeta& layout_of(const Call& c) {
  const TensorMeta* meta =
      c.arguments.empty() ? nullptr : c.body().meta_of(c.node().arguments[0].value.text);
  require(meta != nullptr, "needs a tensor");
  return *meta;
}

Values resolved(const Call& c, const Size& size) {
  const std::optional<Dim> number = c.context().symbols().resolve(size);
  if (!number) refuse("a stride that depends on data");
  return {Value::of_integer(*number)};
}

Values stride(const Call& c) {
  const std::vector<Size>& strides = layout_of(c).strides;
  return resolved(c, strides[c.axis(1, {}, static_cast<int>(strides.size()))]);
}

Values are_equal(const Call& c) {
  const DType dtype = common_type({c[0], c[1]});
  return {number_in(array_equal(c[0].as(dtype), c[1].as(dtype)))};
}

Values assertion(const Call& c) {
  const std::string message = c.text(1, "an assertion of the model fails");
  const std::optional<double> holds = c[0].known();
  require(holds != 0, "{}", message);
  if (!holds) c.context().assert_that(reshape(c[0].as(DType::boolean), {}), message);
  return {};
}

}  // namespace

Operators number_operators() {
  Operators table{
      {"sym_size.int",
       [](const Call& c) { return Values{Value::of_integer(c.self().dim(c.axis(1)))}; }},
      {"sym_numel",
       [](const Call& c) { return Values{Value::of_integer(product(c.self().dims()))}; }},
      {"sym_stride.int", stride},
      {"sym_storage_offset", [](const Call& c) { return resolved(c, layout_of(c).offset); }},
      {"sym_is_contiguous",
       [](const Call& c) {
         if (c.integer("memory_format", 1) != 1)
           refuse("a memory format other than the contiguous one");
         return Values{Value::of_boolean(layout_of(c).is_contiguous() ? 1 : 0)};
       }},
      {"item _local_scalar_dense", item},
      {"is_nonzero", [](const Call& c) { return Values{number_in(c[0].as(DType::boolean))}; }},
      {"equal", are_equal},
      {"_assert_scalar _assert_async _assert_async.msg", assertion},
      {"_linalg_check_errors",
       [](const Call& c) {
         c.context().assert_that(all(flatten(equal(c.vector(), 0)), {0}),
                                 c.text(1) + ": a matrix has no result");
         return Values();
       }},
      // These only told PyTorch's tracer something.
      {"_assert_tensor_metadata sym_constrain_range sym_constrain_range_for_size promote_types "
       "torchvision._cuda_version",
       [](const Call&) { return Values(); }},
  };
  for (const std::string_view target : arithmetic_targets()) table.emplace_back(target, arithmetic);
  return table;
}

}  // namespace warploom::torch
