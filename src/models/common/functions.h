#pragma once

#include <algorithm>
#include <functional>
#include <list>
#include <mutex>
#include <tuple>

#include "base/free_memory.h"
#include "warploom/function.h"

namespace warploom {

/// One of a network's graphs, whose sizes are named. `Form` is whatever else changes it, such as
/// whether there is a mask. Each form becomes a Function when it is first used. Thread-safe.
template <typename... Form>
class Functions {
 public:
  Functions(std::function<Graph(Form...)> graph, Device device, CompileOptions options)
      : graph_(std::move(graph)), device_(std::move(device)), options_(std::move(options)) {}

  Graph graph(Form... form) const { return graph_(form...); }

  Function operator()(Form... form) {
    const std::tuple wanted(form...);
    const std::scoped_lock lock(mutex_);
    const auto known = std::ranges::find(made_, wanted, &Made::first);
    if (known != made_.end()) {
      made_.splice(made_.begin(), made_, known);
    } else {
      made_.emplace_front(wanted, Function(graph_(form...), device_, options_));
      if (made_.size() > max_forms) made_.pop_back();
    }
    return made_.front().second;
  }

  /// See Function::at.
  Executable at(const NamedSizes& sizes, Form... form) {
    Executable executable = (*this)(form...).at(sizes);
    release_free_heap();
    return executable;
  }

  /// Frees the weights on the device, unless something else uses them.
  void unload() {
    const std::scoped_lock lock(mutex_);
    made_.clear();
  }

 private:
  using Made = std::pair<std::tuple<Form...>, Function>;
  static constexpr std::size_t max_forms = 8;

  std::function<Graph(Form...)> graph_;
  Device device_;
  CompileOptions options_;

  std::mutex mutex_;
  std::list<Made> made_;  ///< The latest used first.
};

}  // namespace warploom
