#pragma once

// A pipeline cuts its network into stages. Ports named "image.*" hold one image's features, and
// those named "shared.*" go from one stage to the next; neither leaves the device.

#include <map>
#include <mutex>
#include <set>
#include <tuple>

#include "models/common/functions.h"
#include "warploom/segmentation.h"

namespace warploom::sam {

/// The buffers that hold one image. Each neck runs when it is first needed.
struct Features {
  int width = 0, height = 0;

  std::recursive_mutex mutex;  ///< Guards the rest.
  std::map<std::string, Buffer> buffers;
  std::set<const Functions<>*> necks_done;
};

/// How maps pass between stages: as grids, of which the large ones have the type `half`.
struct MapPorts {
  Tensor input(const std::string& name, const Dim& rows, std::int64_t scale,
               std::int64_t channels) const;
  void output(Graph& graph, const std::string& name, const Tensor& map) const;

  /// Each map of the levels of a neck.
  static std::string level_name(std::string_view neck, std::size_t index);
  Graph levels(std::string_view neck, const std::vector<Tensor>& maps) const;

  std::int64_t side = 0;  ///< Of the coarsest map.
  DType half = DType::f32;
};

/// The sizes for threshold_on_canvas.
NamedSizes canvas_for(const Features& image);

/// Runs stages, for one thread at a time. It keeps their memory, which is slow to set up.
class Runner {
 public:
  /// For a stage that has few sizes, and is compiled for each.
  template <typename... Form>
  Context& compiled(const std::string& stage, Functions<Form...>& graph, const NamedSizes& sizes,
                    Features& features, Form... form) {
    return context({stage, {form...}, sizes}, SIZE_MAX, features,
                   [&] { return graph.at(sizes, form...); });
  }

  /// For one that comes in any size, none of which should wait for kernels of its own. Each form
  /// keeps the memory for no more than `kept` sizes.
  template <typename... Form>
  Context& planned(const std::string& stage, Functions<Form...>& graph, const NamedSizes& sizes,
                   std::size_t kept, Features& features, Form... form) {
    return context({stage, {form...}, sizes}, kept, features,
                   [&] { return graph(form...).plan(sizes); });
  }

  void run_neck(const std::string& stage, Functions<>& neck, Features& features);

  /// Runs a stage that ends in threshold_on_canvas, and gives the bits of its first `count` masks.
  std::vector<Array> run_canvas(Context& context, const Features& image, std::size_t count);

  /// For benchmarks: the context in which a stage, such as "trunk", last ran.
  Context& last_run(const std::string& stage) { return *latest_.at(stage); }

  /// Masks outlive their runner, and may end on any thread.
  struct SpareArray {
    std::mutex mutex;
    std::optional<Array> array;
  };

 private:
  struct Slot {
    Executable executable;
    Context context;
  };
  /// A stage, its form and its sizes.
  using Key = std::tuple<std::string, std::vector<std::int64_t>, NamedSizes>;

  /// Its "image." ports are bound to `features`, and its "shared." ones to those of the same type
  /// in other stages.
  Context& context(const Key& key, std::size_t kept, Features& features,
                   const std::function<Executable()>& make);

  std::map<Key, Slot> slots_;
  std::map<std::string, Context*> latest_;
  std::map<std::string, Buffer> shared_;
  std::shared_ptr<SpareArray> spare_bits_ = std::make_shared<SpareArray>();
};

/// Throws, with the remedy, unless all are finite.
void check_scores(const Array& scores);

/// Counts that vary come in a few sizes, so that executables are reused.
std::int64_t padded(std::size_t count, std::size_t least);

}  // namespace warploom::sam
