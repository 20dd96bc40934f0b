#include "backends/cuda/attention_job.h"

#include <kernel_text.h>

#include <algorithm>

#include "backends/gpu_common/source_text.h"

namespace warploom::cuda {
namespace {

using compile::AttentionKernel;
using compile::View;

/// Writes the functions through which the kernel finds its operands.
class Accessors {
 public:
  explicit Accessors(GeneratedKernel& kernel) : kernel_(kernel) {}

  void count(std::string_view name, const Dim& size) {
    code_ += fmt::format("__forceinline__ int {}_count(const Args& args) {{ return {}; }}\n", name,
                         kernel_.size(size, "int"));
  }

  /// Gives the first feature of a token. `prelude` may change the indices.
  void features(std::string_view name, const View& view, std::string_view prelude = "") {
    code_ += fmt::format("{}* {}_at(const Args& args, i64 i0, i64 i1, i64 i2) {{ {}return {}; }}\n",
                         to_string(view.dtype), name, prelude, address(view, 3));
  }

  /// Gives an element, or `otherwise` if the operand is absent.
  void element(std::string_view signature, const std::optional<View>& view,
               const std::string& otherwise, std::string_view prelude = "") {
    code_ += fmt::format(
        "{} {{ {}return {}; }}\n", signature, prelude,
        view ? fmt::format("*({})", address(*view, view->layout.axes.size())) : otherwise);
  }

  const std::string& code() const { return code_; }

 private:
  std::string address(const View& view, std::size_t axes) {
    std::string text =
        fmt::format("args.operand<{}>({})", to_string(view.dtype), kernel_.operands.size());
    kernel_.operands.push_back(view);
    for (std::size_t axis = 0; axis < axes; ++axis) {
      text += fmt::format(" + i{} * {}", axis, kernel_.size(view.layout.axes[axis].step(), "i64"));
    }
    return text;
  }

  GeneratedKernel& kernel_;
  std::string code_;
};

}  // namespace

bool every_axis_advances(const compile::View& view) {
  return std::ranges::all_of(view.layout.axes, [](const compile::Axis& axis) {
    return axis.size() == 1 || axis.stride() > 0;
  });
}

std::string write_attention_job(const AttentionKernel& attention, GeneratedKernel& kernel,
                                RowShare share) {
  const View &queries = attention.queries, &keys = attention.keys, &values = attention.values;
  // With these, the kernels give a key's place in its row, whether or not there are pages.
  const std::string page_size = attention.pages ? kernel.size(keys.dim(2), "u32") : "";
  const std::string in_page = attention.pages ? fmt::format("i2 = u32(i2) % {}; ", page_size) : "";
  const std::string to_page = attention.pages ? fmt::format("i1 = u32(i1) / {}; ", page_size) : "";
  Accessors accessors(kernel);
  accessors.count("row", attention.row_count());
  accessors.count("query", queries.dim(2));
  accessors.count("key", attention.key_count());
  accessors.count("slot", keys.dim(0));
  accessors.features("queries", queries);
  accessors.features("keys", keys, in_page);
  accessors.features("values", values, in_page);
  accessors.features("result", attention.result);
  const auto of_four = [](std::string_view name) {
    return fmt::format("f32 {}_at(const Args& args, i64 i0, i64 i1, i64 i2, i64 i3)", name);
  };
  accessors.element(of_four("bias"), attention.bias, "0");
  accessors.element(of_four("key_scale"), attention.key_scales, "1", in_page);
  accessors.element(of_four("value_scale"), attention.value_scales, "1", in_page);
  accessors.element("i32 length_at(const Args& args, i64 i0)", attention.key_lengths,
                    "key_count(args)");
  accessors.element("f32 sink_at(const Args& args, i64 i0)", attention.sinks, "-INFINITY_F32");
  accessors.element("i32 start_at(const Args& args, i64 i0)", attention.query_starts, "0");
  accessors.element("i64 slot_at(const Args& args, i64 i0, i64 i1)",
                    attention.pages ? attention.pages : attention.slots, "i0", to_page);
  return fmt::format(
      R"(constexpr int kv_heads = {}, group = {};
constexpr int d = {}, e = {}, window = {};
constexpr int least_queries = {}, most_queries = {}, most_rows = {};
constexpr bool causal = {}, is_ragged = {};
#define scale {}
{}{})",
      keys.size(1), queries.size(1) / keys.size(1), keys.size(3), values.size(3), attention.window,
      share == RowShare::long_rows ? max_few_queries + 1 : 0,
      share == RowShare::short_rows ? max_few_queries : INT32_MAX,
      attention.pages && attention.row_count() > 512 ? max_listed_rows : 512,
      attention.mask != Mask::none, attention.query_starts.has_value(),
      gpu::float_literal(attention.scale), accessors.code(), kernel_text::attention_job);
}

}  // namespace warploom::cuda
