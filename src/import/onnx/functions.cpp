#include "import/onnx/functions.h"

#include "base/fail.h"

namespace warploom::onnx {
namespace {

constexpr int max_call_depth = 100;

/// Functions that call others twice over double the model at each level.
constexpr std::size_t max_bytes = 256 << 20;

/// One call of a function: what its names and its references to attributes stand for. Outside any
/// function, they stand for themselves.
struct Frame {
  const Node* call = nullptr;
  const LocalFunction* function = nullptr;
  std::map<std::string, std::string> arguments;
  std::string suffix;
  int depth = 0;

  std::string value(const std::string& name) const {
    const auto argument = arguments.find(name);
    if (argument != arguments.end()) return argument->second;
    return name.empty() ? name : name + suffix;
  }

  std::vector<std::string> values(std::vector<std::string> names) const {
    for (std::string& name : names) name = value(name);
    return names;
  }

  /// Null if the caller gives none, and there is no default.
  const Attribute* attribute(const std::string& name) const {
    if (call == nullptr) return nullptr;
    for (const auto* attributes : {&call->attributes, &function->defaults}) {
      if (const auto found = attributes->find(name); found != attributes->end()) {
        return &found->second;
      }
    }
    return nullptr;
  }
};

std::size_t bytes_of(const std::vector<std::string>& texts) {
  std::size_t bytes = 0;
  for (const std::string& text : texts) bytes += sizeof(std::string) + text.size();
  return bytes;
}

std::size_t bytes_of(const Node& node) {
  std::size_t bytes = sizeof node + node.name.size() + node.op.size() + bytes_of(node.inputs) +
                      bytes_of(node.outputs);
  for (const auto& [name, given] : node.attributes) {
    bytes += sizeof given + name.size() + 8 * (given.integers.size() + given.floats.size()) +
             bytes_of(given.strings);
  }
  return bytes;
}

class Inliner {
 public:
  explicit Inliner(const Functions& functions) : functions_(functions) {}

  Body expand(const Body& body, const Frame& frame) {
    Body result{.inputs = frame.values(body.inputs), .outputs = frame.values(body.outputs)};
    spend(bytes_of(result.inputs) + bytes_of(result.outputs));
    for (const auto& [name, array] : body.initialisers) {
      spend(sizeof array +
            result.initialisers.emplace(frame.value(name), array).first->first.size());
    }
    for (const Node& node : body.nodes) expand(node, frame, result.nodes);
    return result;
  }

 private:
  void expand(const Node& written, const Frame& frame, std::vector<Node>& nodes) {
    Node node = bound(written, frame);
    spend(bytes_of(node));
    const auto found = functions_.find(node.op);
    if (found == functions_.end()) return nodes.push_back(std::move(node));

    const Body& body = found->second.body;
    if (node.inputs.size() > body.inputs.size() || node.outputs.size() > body.outputs.size()) {
      fail(ErrorKind::bad_data, "'{}' has more inputs or outputs than its function, {}", node.name,
           node.op);
    }
    Frame inner{&node, &found->second, {}, fmt::format("@{}", ++calls_), deeper(frame, node)};
    for (std::size_t i = 0; i < body.inputs.size(); ++i) {
      inner.arguments[body.inputs[i]] = i < node.inputs.size() ? node.inputs[i] : "";
    }
    spend(bytes_of(body.inputs));
    for (const Node& each : body.nodes) expand(each, inner, nodes);
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i].empty()) continue;
      nodes.push_back({node.name, "Identity", {inner.value(body.outputs[i])}, {node.outputs[i]}});
      spend(bytes_of(nodes.back()));
    }
  }

  /// With the caller's names and attributes.
  Node bound(const Node& written, const Frame& frame) {
    const bool is_named = frame.call != nullptr && !frame.call->name.empty();
    Node node{is_named ? frame.call->name + "/" + written.name : written.name, written.op,
              frame.values(written.inputs), frame.values(written.outputs)};
    for (const auto& [name, given] : written.attributes) {
      if (!given.reference.empty()) {
        if (const Attribute* actual = frame.attribute(given.reference)) {
          node.attributes.emplace(name, *actual);
        }
        continue;
      }
      Attribute& copy = node.attributes.emplace(name, given).first->second;
      if (!given.body) continue;
      Frame nested = frame;
      nested.depth = deeper(frame, node);
      copy.body = std::make_shared<Body>(expand(*given.body, nested));
    }
    return node;
  }

  static int deeper(const Frame& frame, const Node& node) {
    if (frame.depth < max_call_depth) return frame.depth + 1;
    fail(ErrorKind::bad_data, "{} calls itself, or lies within more than {} functions and branches",
         node.op, max_call_depth);
  }

  void spend(std::size_t bytes) {
    bytes_ += bytes;
    if (bytes_ <= max_bytes) return;
    fail(ErrorKind::unsupported,
         "with its functions written out, its nodes take more than {} MiB, which is the limit",
         max_bytes >> 20);
  }

  const Functions& functions_;
  std::size_t calls_ = 0, bytes_ = 0;
};

}  // namespace

void inline_functions(Body& body, const Functions& functions) {
  if (!functions.empty()) body = Inliner(functions).expand(body, {});
}

}  // namespace warploom::onnx
