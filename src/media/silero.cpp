// Silero VAD, version 5 and later: a small recurrent network that hears a frame at a time.

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "media/voice.h"
#include "warploom/onnx.h"

namespace warploom {
namespace media {
namespace {

/// Each frame is preceded by the end of the one before it.
constexpr std::int64_t overlap = 64;
constexpr std::int64_t state_width = 128;

/// Its makers' thresholds. The lower one keeps a word from flickering.
constexpr float speech_starts = 0.5F, speech_stops = 0.35F;

class SileroJudge final : public FrameJudge {
 public:
  explicit SileroJudge(const Executable& executable) : context_(executable) {
    if (std::ranges::count(executable.ports(), "sr", &Port::name) > 0) context_.set("sr", rate());
  }

  static Array rate() { return {Shape(), std::vector<std::int64_t>{voice_rate}}; }

  void hear(std::span<const float> frame, std::vector<bool>& verdicts) override {
    std::copy(input_.end() - overlap, input_.end(), input_.begin());
    std::ranges::copy(frame, input_.begin() + overlap);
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
  std::array<float, overlap + voice_frame> input_{};
  std::array<float, 2 * state_width> state_{};
  bool speaking_ = false;
};

Graph silero_graph(const std::string& name, const Reporter& reporter) {
  const OnnxModel model(name, reporter);
  const auto has = [](const std::vector<OnnxPort>& ports, std::string_view port) {
    return std::ranges::count(ports, port, &OnnxPort::name) > 0;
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
}  // namespace media

VoiceDetector::VoiceDetector(const std::string& model, const Reporter& reporter)
    : model_(std::make_shared<media::Silero>(media::silero_graph(model, reporter))) {}

}  // namespace warploom
