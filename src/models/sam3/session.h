#pragma once

#include <map>
#include <mutex>
#include <set>
#include <tuple>

#include "models/common/functions.h"
#include "models/sam3/stages.h"
#include "warploom/sam3.h"

namespace warploom::sam3 {

/// The reference runs in bf16 on a GPU, so nothing keeps its activations in the range of f16.
constexpr DType half_type = DType::bf16;

/// A network's functions on a device. Thread-safe.
struct Engine {
  Engine(Network network, const Device& device, Precision precision);

  Device device;
  CompileOptions options;
  Stages stages;
  Functions<> trunk, neck, pixels, masks, tracker_neck;
  Functions<bool> detect, selected_masks;
  Functions<bool, bool> select;
};

/// The buffers that hold one image. Each neck runs when it is first needed.
struct Features {
  int width = 0, height = 0;

  std::recursive_mutex mutex;  ///< Guards the rest.
  std::map<std::string, Buffer> buffers;
  std::set<const Functions<>*> necks_done;
};

/// A ConceptPrompt with its text as tokens.
struct Concept {
  std::string label;
  std::vector<std::int32_t> ids;
  std::vector<ExampleBox> examples;
};

/// Masks outlive their session, and may end on any thread.
struct SpareArray {
  std::mutex mutex;
  std::optional<Array> array;
};

/// Runs the stages, for one thread at a time. It keeps their memory, which is slow to set up.
class Session {
 public:
  explicit Session(Engine& engine) : engine_(engine), stages_(engine.stages) {}

  void encode(const Image& image, Features& features);
  std::vector<SegmentedObject> detect(Features& features, std::span<const Concept> prompts,
                                      const DetectOptions& options);
  std::vector<SegmentedObject> select(Features& features, const ObjectPrompt& prompt,
                                      const SelectOptions& options);

  /// For benchmarks: the context in which a stage, such as "trunk", last ran.
  Context& last_run(const std::string& stage) { return *latest_.at(stage); }

 private:
  struct Slot {
    Executable executable;
    Context context;
  };
  /// A stage, its sizes and its form.
  using Key = std::tuple<std::string, NamedSizes, std::vector<bool>>;

  /// Its "image." ports are bound to `features`, and its "shared." ones to those of the same type
  /// in other stages.
  template <typename... Form>
  Context& context(const std::string& stage, Functions<Form...>& graph, const NamedSizes& sizes,
                   Features& features, Form... form);
  void bind_ports(Slot& slot, Features& features);

  void run_neck(const std::string& stage, Functions<>& neck, Features& features);
  Array find(Features& features, std::span<const Concept> prompts);
  std::vector<BinaryMask> masks_of(Features& features, std::int64_t prompts, std::int32_t row,
                                   std::span<const std::int32_t> queries);
  /// Runs a stage that ends in threshold_on_canvas.
  void collect_masks(Context& context, const Features& image, std::size_t count,
                     std::vector<BinaryMask>& masks);
  NamedSizes canvas_for(const Features& features);

  Engine& engine_;
  const Stages& stages_;
  std::map<Key, Slot> slots_;
  std::map<std::string, Context*> latest_;
  std::map<std::string, Buffer> shared_;
  std::set<NamedSizes> canvases_;
  std::shared_ptr<SpareArray> spare_bits_ = std::make_shared<SpareArray>();
};

}  // namespace warploom::sam3
