#pragma once

// Runs the parts of the pipeline on a device, within its memory.

#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "models/common/functions.h"
#include "models/flux2/graphs.h"
#include "models/flux2/text_encoder.h"
#include "models/flux2/tiled_vae.h"

namespace warploom::flux2 {

/// A benchmark may have the denoiser alone. The constructor checks that the parts fit together.
struct Networks {
  Networks(std::optional<TextEncoder> text, Denoiser denoiser, std::optional<Vae> vae);

  std::optional<TextEncoder> text;
  Denoiser denoiser;
  std::optional<Vae> vae;
};

struct EngineOptions {
  Precision precision = Precision::automatic;
  std::size_t memory_limit = 0;  ///< 0 is most of what the device has free.
  bool keep_loaded = true;
};

/// "input_ids" and "attention_mask", with a row for each of the layout's prompts.
using Prompts = NamedArrays;

/// From prompts to pixels, with every choice made.
struct Job {
  Layout layout;
  Prompts prompts;
  std::vector<Array> references;  ///< u8 [height, width, 3]
  std::vector<float> sigmas;
  float guidance = 1;
  std::int64_t images = 1;

  /// Where an image starts: f32 [channels, rows, columns]. It is called on another thread.
  std::function<Array(std::int64_t image)> noise;
};

/// For one thread at a time.
class Engine {
 public:
  enum Role : std::uint8_t { text_encoder, vae_encoder, denoiser, vae_decoder };

  Engine(Networks networks, Device device, const EngineOptions& options);

  const Networks& networks() const { return networks_; }

  /// Each image as u8 [height, width, 3].
  std::vector<Array> run(const Job& job, const Reporter& reporter);

  // ---- The stages of `run` ----

  /// Decides what stays loaded and how to tile, or throws if nothing would fit. It loads nothing.
  void plan(const Layout& layout);

  Buffer encode_text(const Prompts& prompts);
  Array encode_references(const std::vector<Array>& images, const Reporter& reporter);

  /// Readies the denoiser for any number of images.
  void condition(const Buffer& text, const Array& references, float guidance);
  void start(const Array& noise);  ///< [1, 1, tokens, channels]
  void step(float sigma, float next_sigma);
  Array latents();

  Array decode(const Array& latents, const Reporter& reporter);

  /// Of the graph that last ran in this role.
  std::vector<KernelProfile> profile(Role role, int runs);

 private:
  /// One of the graphs of a role, at some sizes.
  struct Task {
    bool operator==(const Task&) const = default;

    Role role;
    Functions<Form>* graph = nullptr;
    Form form;
    NamedSizes sizes;
  };

  /// A role has one context at a time.
  struct Running {
    Task task;
    std::vector<Port> ports;
    Context context;
  };

  struct Plan {
    Layout layout;
    bool in_turn = false;                                   ///< Only one role is loaded at a time.
    std::map<std::pair<Role, NamedSizes>, TiledVae> tiled;  ///< For the tasks that do not fit.
  };

  std::vector<Array> run_stages(const Job& job, const Reporter& reporter);

  Task text_task(const Layout& layout);
  Task step_task(const Layout& layout);
  Task cache_task(const Layout& layout);
  Coder coder_of(Role role) const;
  Task vae_task(Role role, Grid tokens);

  std::size_t need_of(const Task& task) const;
  std::size_t checked_need(const Task& task) const;
  void check_need(Role role, std::size_t need) const;
  std::size_t plan_vae(Role role, const std::vector<Grid>& grids, Plan& plan);

  Context& load(const Task& task);
  Context& open(const Task& task, const Executable& executable);
  void unload(Role role);
  void unload_all_but(std::optional<Role> kept = {});
  Context& running(Role role) { return running_.at(role).context; }
  Array run_vae(Role role, const Array& input, Grid tokens, const Reporter& reporter);

  Networks networks_;
  Device device_;
  CompileOptions options_;
  std::size_t budget_;
  bool keep_loaded_;
  std::optional<Plan> plan_;
  Functions<Form> text_, encoder_, step_, cache_, decoder_;
  std::map<Role, Running> running_;
};

}  // namespace warploom::flux2
