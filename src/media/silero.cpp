// Silero VAD, version 5 and later: a small recurrent network that hears a frame at a time.

#include "media/silero.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/fail.h"
#include "warploom/graph_model.h"

namespace warploom::media {
namespace {

/// Each frame is preceded by the end of the one before it.
constexpr std::int64_t overlap = 64;
constexpr std::int64_t state_width = 128;

/// Its makers' thresholds. The lower one keeps a word from flickering.
constexpr float speech_starts = 0.5F, speech_stops = 0.35F;

/// Silero misses speech that is 50 dB below normal, so quiet audio is raised before it hears it.
class Leveller {
 public:
  float gain_for(std::span<const float> frame) {
    peak_ = std::max(peak_ * decay, usual_peak / most_gain);
    for (const float sample : frame) peak_ = std::max(peak_, std::abs(sample));
    return std::max(usual_peak / peak_, 1.0F);
  }

 private:
  static constexpr float usual_peak = 0.25F, most_gain = 1000;
  /// 20 dB a second: slower than a syllable fades, yet in time for a quiet reply to a loud voice.
  static constexpr float decay = 0.929F;

  float peak_ = 0;
};

class SileroJudge final : public FrameJudge {
 public:
  explicit SileroJudge(const Executable& executable) : context_(executable) {
    if (std::ranges::count(executable.ports(), "sr", &Port::name) > 0) context_.set("sr", rate());
  }

  static Array rate() { return {Shape(), std::vector<std::int64_t>{voice_rate}}; }

  void hear(std::span<const float> frame, std::vector<bool>& verdicts) override {
    std::copy(input_.end() - overlap, input_.end(), input_.begin());
    const float gain = leveller_.gain_for(frame);
    std::ranges::transform(frame, input_.begin() + overlap, [&](float x) { return gain * x; });
    context_.set<float>("input", input_);
    context_.set<float>("state", state_);
    context_.run();
    context_.read<float>("stateN", state_);
    float probability = 0;
    context_.read<float>("output", {&probability, 1});
    speaking_ = probability >= (speaking_ ? speech_stops : speech_starts);
    verdicts.push_back(speaking_);
  }

 private:
  Context context_;
  Leveller leveller_;
  std::array<float, overlap + voice_frame> input_{};
  std::array<float, 2 * state_width> state_{};
  bool speaking_ = false;
};

Graph silero_graph(const std::string& name, const Reporter& reporter) {
  const GraphModel model(name, reporter);
  const auto has = [](const std::vector<ModelPort>& ports, std::string_view port) {
    return std::ranges::count(ports, port, &ModelPort::name) > 0;
  };
  if (!has(model.inputs(), "input") || !has(model.inputs(), "state") ||
      !has(model.outputs(), "output") || !has(model.outputs(), "stateN")) {
    fail(ErrorKind::bad_data,
         "{} is not Silero VAD of version 5 or later, which takes 'input' and 'state' and gives "
         "'output' and 'stateN'; use its silero_vad.onnx",
         name);
  }
  NamedArrays inputs = {{"input", Array(DType::f32, {1, overlap + voice_frame})},
                        {"state", Array(DType::f32, {2, 1, state_width})}};
  if (has(model.inputs(), "sr")) inputs["sr"] = SileroJudge::rate();
  return model.specialise(inputs).graph;
}

/// On the caller's thread: a frame is too little work to share, or to send to a GPU.
class Silero final : public VoiceModel {
 public:
  explicit Silero(const Graph& graph) : executable_(graph, Device("cpu", {.threads = 1})) {}

  std::unique_ptr<FrameJudge> make_judge() const override {
    return std::make_unique<SileroJudge>(executable_);
  }

 private:
  Executable executable_;
};

}  // namespace

std::shared_ptr<const VoiceModel> open_silero(const std::string& name, const Reporter& reporter) {
  return std::make_shared<Silero>(silero_graph(name, reporter));
}

}  // namespace warploom::media
