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

  /// Gives the first feature of a token.
  void features(std::string_view name, const View& view) {
    code_ += fmt::format("{}* {}_at(const Args& args, i64 i0, i64 i1, i64 i2) {{ return {}; }}\n",
                         to_string(view.dtype), name, address(view, 3));
  }

  /// Gives an element, or `otherwise` if the operand is absent.
  void element(std::string_view signature, const std::optional<View>& view,
               const std::string& otherwise) {
    code_ += fmt::format(
        "{} {{ return {}; }}\n", signature,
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

std::string write_attention_job(const AttentionKernel& attention, GeneratedKernel& kernel) {
  const View &queries = attention.queries, &keys = attention.keys, &values = attention.values;
  Accessors accessors(kernel);
  accessors.count("row", queries.dim(0));
  accessors.count("query", queries.dim(2));
  accessors.count("key", keys.dim(2));
  accessors.count("slot", keys.dim(0));
  accessors.features("queries", queries);
  accessors.features("keys", keys);
  accessors.features("values", values);
  accessors.features("result", attention.result);
  accessors.element("f32 bias_at(const Args& args, i64 i0, i64 i1, i64 i2, i64 i3)", attention.bias,
                    "0");
  accessors.element("i32 length_at(const Args& args, i64 i0)", attention.key_lengths,
                    "key_count(args)");
  accessors.element("i64 slot_at(const Args& args, i64 i0, i64 i1)", attention.slots, "i0");
  return fmt::format(
      R"(constexpr int kv_heads = {}, group = {};
constexpr int d = {}, e = {}, window = {};
constexpr bool causal = {};
#define scale {}
{}{})",
      keys.size(1), queries.size(1) / keys.size(1), keys.size(3), values.size(3), attention.window,
      attention.mask != Mask::none, gpu::float_literal(attention.scale), accessors.code(),
      kernel_text::attention_job);
}

}  // namespace warploom::cuda
