#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <set>

#include "models/common/executables.h"
#include "models/sam3/stages.h"
#include "warploom/sam3.h"

namespace warploom::sam3 {

/// The reference runs in bf16 on a GPU, so nothing keeps its activations in the range of f16.
constexpr DType half_type = DType::bf16;

/// A model on a device, and the executables made for it so far. Thread-safe.
struct Engine {
  Engine(Network network, Device device, Precision precision);

  Device device;
  CompileOptions options;
  Stages stages;
  ExecutableCache executables;
};

/// The buffers that hold one image. Each neck runs when it is first needed.
struct Features {
  int width = 0, height = 0;

  std::recursive_mutex mutex;  ///< Guards the rest.
  std::map<std::string, Buffer> buffers;
  std::set<std::string> necks_done;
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
  Context& last_run(const std::string& stage) { return slots_.at(latest_.at(stage)).context; }

 private:
  struct Slot {
    Executable executable;
    Context context;
  };

  /// Its "image." ports are bound to `features`, and its "shared." ones to those of the same type
  /// in other stages.
  Context& context(const std::string& stage, const Shape& sizes, Features& features,
                   const std::function<Graph()>& graph);

  void run_neck(const std::string& stage, Features& features, const std::function<Graph()>& graph);
  Array find(Features& features, std::span<const Concept> prompts);
  std::vector<BinaryMask> masks_of(Features& features, std::int64_t prompts, std::int32_t row,
                                   std::span<const std::int32_t> queries);
  /// Runs a stage that ends in threshold_on_canvas.
  void collect_masks(Context& context, const Features& image, std::size_t count,
                     std::vector<BinaryMask>& masks);
  Canvas canvas_for(const Features& features);

  Engine& engine_;
  const Stages& stages_;
  std::map<std::string, Slot> slots_;
  std::map<std::string, std::string> latest_;
  std::map<std::string, Buffer> shared_;
  std::set<Shape> canvases_;
  std::shared_ptr<SpareArray> spare_bits_ = std::make_shared<SpareArray>();
};

}  // namespace warploom::sam3
