#pragma once

#include <array>
#include <functional>
#include <map>
#include <optional>
#include <tuple>

#include "generate/batch.h"
#include "generate/context_cache.h"
#include "generate/pool_memory.h"
#include "generate/step_sizes.h"
#include "runtime/memory_limit.h"
#include "runtime/weight_split.h"

namespace warploom::generate {

/// A model that gives the logits of each next token.
struct Network {
  CacheLayout layout;
  DType cache_type = DType::f32;
  CompileOptions options;
  std::int64_t width = 0, vocabulary = 0;
  std::int64_t insert_width = 0;  ///< What its body passes to Batch::inserts, if it takes any.

  /// As far as tokens need each other. The flow's value has `width` features for each of the
  /// batch's.
  std::function<Flow(const Batch&)> body;
  /// From there to the logits. It runs only on the tokens that have choices.
  std::function<Tensor(const Tensor&)> head;

  /// The buffer of any state that is not in a pool.
  std::function<Buffer(const Port&)> other_state;
};

/// Compiles a network for the sizes of steps that occur, and runs it on a device.
class DeviceRunner final : public Runner {
 public:
  /// `rows` is the most sequences in a step. See PoolMemory for `cache_limit`.
  DeviceRunner(Network network, Device device, int rows, std::size_t cache_limit = 0);

  /// To be called before anything else. If the weights, the longest step and a useful cache do not
  /// fit a GPU, this shortens the steps, and then leaves weights on the CPU. Returns limits().rows.
  int fit_to_device();

  const CacheLayout& layout() const override { return format_.layout; }
  StepLimits limits() const override { return format_.limits; }
  std::int64_t best_part(std::int64_t tokens, bool is_last) const override {
    return sizes_.best_part(tokens, is_last);
  }
  std::int64_t grow(int pool, std::int64_t pages, bool is_needed) override;
  void run(const Step& step) override;
  bool is_idle() const override { return latest_.is_done(); }
  void wait() override;
  void reset() override;

  const Device& device() const { return device_; }
  const StepSizes& sizes() const { return sizes_; }
  std::int64_t vocabulary() const { return network_.vocabulary; }

  /// f32 [padded choices, 1, vocabulary, 1], of the latest step that had any. In this shape, single
  /// logits can be rewritten in place.
  const Buffer& logits() const { return logits_.at(logit_rows_); }

  /// i32 [1, 1, most choices, 1]. Whoever chooses leaves the tokens here for sequences that run
  /// ahead.
  const Buffer& chosen() const { return chosen_; }

  /// Queues further work, such as the choices, in order with the steps.
  void queue(Context& context) { latest_ = context.submit(latest_); }

  /// Times the kernels of the latest step.
  std::vector<KernelProfile> profile(int runs);

 private:
  enum class Part { whole, body, head };
  /// With its tokens and rows.
  using Key = std::tuple<Part, std::int64_t, std::int64_t, StepKind>;

  Graph graph_of(Part part, const Dim& tokens, const Dim& rows, StepKind kind) const;
  const Function& function_for(const Key& key);
  Context& context_for(const Key& key);
  Context make_context(const Key& key);
  PoolMemory& memory();
  void write_inserts(const Step& step, std::size_t turn);
  std::size_t scratch_in_use() const;
  std::size_t bytes_to_keep_free() const;
  void renew_promise();
  void make_room_for(const Key& key, std::size_t scratch);
  const Buffer& logits_for(std::int64_t rows);

  Network network_;
  Device device_;
  StepSizes sizes_;
  PlanFormat format_;
  std::size_t cache_limit_;

  /// How a GPU's memory is shared out, if it is short.
  struct Budget {
    runtime::WeightSplits splits;
    std::size_t scratch = 0;  ///< For all contexts together.
    std::size_t buffers = 0;  ///< For logits of every size, for sampling them, and for inserts.
    std::size_t cache = 0;
    std::shared_ptr<runtime::MemoryLimit::Promise> promise;  ///< What is yet to be taken of those.
    std::map<Key, std::size_t> scratch_of;
  };
  std::optional<Budget> budget_;

  std::map<Key, Function> functions_;
  std::optional<PoolMemory> memory_;
  std::map<std::int64_t, Buffer> logits_;
  std::int64_t logit_rows_ = 0;
  Buffer chosen_, hidden_;

  /// On a GPU, one is written while a step reads the other.
  std::array<Buffer, 2> plans_, inserts_;
  std::vector<std::int32_t> plan_;

  ContextCache<Key> contexts_;
  std::vector<Key> last_programs_;
  std::array<std::array<Event, 2>, 2> events_;  ///< Of each queued step's programs.
  std::uint64_t queued_ = 0, finished_ = 0;
  Event latest_;
};

}  // namespace warploom::generate
