// Edits to bytes seldom make a node that the importer accepts, so most edits are made to the graph.

#include <onnx.pb.h>

#include <random>

#include "base/parse.h"
#include "import/onnx/operators.h"

extern "C" std::size_t LLVMFuzzerMutate(  // NOLINT(readability-identifier-naming)
    std::uint8_t* data, std::size_t size, std::size_t max_size);

namespace warploom::onnx {
namespace {

using ::onnx::TensorProto;

const Operators& all_operators() {
  static const Operators all = [] {
    Operators joined;
    for (const auto family :
         {elementwise_operators, source_operators, layout_operators, indexing_operators,
          reduction_operators, norm_operators, matmul_operators, window_operators, resize_operators,
          sampling_operators, quantised_operators, sequence_operators}) {
      for (const Operator& op : family()) joined.push_back(op);
    }
    return joined;
  }();
  return all;
}

std::vector<std::string> words_of(std::string_view text) {
  std::vector<std::string> words;
  while (!text.empty()) words.emplace_back(take_until(text, ' '));
  return words;
}

class Mutator {
 public:
  Mutator(::onnx::ModelProto& model, unsigned seed)
      : model_(model), graph_(*model.mutable_graph()), random_(seed) {}

  void mutate() {
    switch (graph_.node().empty() ? 0 : below(16)) {
      case 0: return start_afresh();
      case 1:
      case 2: return add_node();
      case 3: return model_.mutable_opset_import(0)->set_version(1 + below(29));
      case 4: return any_node().add_output(new_name());
      case 5:
      case 6: return any_node().add_input(any_value());
      case 7:
      case 8:
      case 9:
      case 10: return replace_input(any_node());
      default: return set_attribute(any_node());
    }
  }

 private:
  int below(std::size_t count) { return static_cast<int>(random_() % count); }

  template <typename List>
  auto one_of(const List& list) {
    return list[below(list.size())];
  }

  std::int64_t any_integer() {
    constexpr std::array<std::int64_t, 9> extremes{
        INT64_MIN, INT64_MAX, INT32_MAX, 1LL << 30, 1LL << 32, -(1LL << 30), 1LL << 55, 255, 65536};
    return below(12) == 0 ? one_of(extremes) : below(6) - 1;
  }

  float any_float() {
    return one_of(std::array{1.F, 1.F, 2.F, 0.F, 0.5F, -1.F, 1e-9F, 1e9F, INFINITY, NAN});
  }

  std::string new_name() { return std::to_string(random_()); }

  /// Most often the last, which was added to be worked on.
  ::onnx::NodeProto& any_node() {
    return *graph_.mutable_node(below(4) == 0 ? below(graph_.node_size()) : graph_.node_size() - 1);
  }

  std::string new_tensor() {
    TensorProto& tensor = *graph_.add_initializer();
    tensor.set_name(new_name());
    const int type = one_of(std::array{1, 1, 1, 1, 7, 7, 7, 7, 2, 3, 6, 9, 10, 11, 16});
    tensor.set_data_type(type);
    std::int64_t count = 1;
    const int rank = below(2) == 0 ? below(2) : below(5);
    for (int axis = 0; axis < rank; ++axis) {
      tensor.add_dims(below(20) == 0 ? 0 : 1 + below(rank == 1 ? 4 : 2 + below(2)));
      count *= tensor.dims(axis);
    }
    for (; count > 0; --count) {
      if (type == TensorProto::FLOAT) {
        tensor.add_float_data(any_float());
      } else if (type == TensorProto::DOUBLE) {
        tensor.add_double_data(any_float());
      } else if (type == TensorProto::INT64) {
        tensor.add_int64_data(any_integer());
      } else {
        tensor.add_int32_data(static_cast<std::int32_t>(any_integer()));
      }
    }
    return tensor.name();
  }

  std::string any_value() {
    if (below(16) == 0) return "";
    if (graph_.node_size() < 2 || below(2) == 0) return new_tensor();
    const ::onnx::NodeProto& maker = graph_.node(below(graph_.node_size() - 1));
    return maker.output().empty() ? "" : maker.output(0);
  }

  void start_afresh() {
    graph_.Clear();
    add_node();
  }

  void add_node() {
    ::onnx::NodeProto& node = *graph_.add_node();
    node.set_op_type(std::string(one_of(all_operators()).name));
    for (int left = 1 + below(3); left > 0; --left) node.add_input(any_value());
    for (int left = below(3); left > 0; --left) set_attribute(node);
    node.add_output(new_name());
    graph_.add_output()->set_name(node.output(0));
  }

  void replace_input(::onnx::NodeProto& node) {
    if (!node.input().empty()) node.set_input(below(node.input_size()), any_value());
  }

  void set_attribute(::onnx::NodeProto& node) {
    static const std::vector<std::string> words = words_of(
        "SAME_UPPER SAME_LOWER VALID linear cubic nearest reflect edge wrap align_corners "
        "tf_crop_and_resize half_pixel_symmetric not_larger floor add mul max border reflection "
        "CRD "
        "bidirectional reverse tanh ij,jk ii->i ...i,...i->... ab->ba a,b,c");
    const auto op = std::ranges::find(all_operators(), node.op_type(), &Operator::name);
    if (op == all_operators().end() || op->attributes.empty()) return;
    const std::string name = one_of(words_of(op->attributes));
    auto& attributes = *node.mutable_attribute();
    const auto old = std::find_if(attributes.begin(), attributes.end(),
                                  [&](const auto& given) { return given.name() == name; });
    // The importer reads whichever kind of value it wants, so the attribute gets one of each.
    ::onnx::AttributeProto& attribute = old != attributes.end() ? *old : *attributes.Add();
    attribute.Clear();
    attribute.set_name(name);
    attribute.set_f(any_float());
    attribute.set_s(one_of(words));
    for (int left = below(2) == 0 ? 1 : 1 + below(4); left > 0; --left) {
      attribute.add_ints(any_integer());
    }
  }

  ::onnx::ModelProto& model_;
  ::onnx::GraphProto& graph_;
  std::mt19937 random_;
};

}  // namespace
}  // namespace warploom::onnx

extern "C" std::size_t LLVMFuzzerCustomMutator(  // NOLINT(readability-identifier-naming)
    std::uint8_t* data, std::size_t size, std::size_t max_size, unsigned seed) {
  ::onnx::ModelProto model;
  if (seed % 8 == 0 || !model.ParseFromArray(data, static_cast<int>(size)) ||
      model.opset_import().empty()) {
    return LLVMFuzzerMutate(data, size, max_size);
  }
  warploom::onnx::Mutator(model, seed).mutate();
  return model.SerializeToArray(data, static_cast<int>(max_size)) ? model.ByteSizeLong() : size;
}
