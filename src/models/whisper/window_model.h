#pragma once

#include <vector>

#include "generate/model.h"
#include "models/whisper/listener.h"

namespace warploom::whisper {

/// Whisper as a model of the token loop. Its jobs are WindowDecoders.
class WindowModel final : public generate::Model {
 public:
  /// `listener` must outlive it.
  explicit WindowModel(Listener& listener)
      : listener_(listener), seated_(listener.capacity().windows) {}

  generate::Runner& runner() override { return listener_.runner(); }
  bool admits(std::size_t running, std::size_t joining) const override;
  void begin(std::span<generate::Job* const> jobs) override;
  void leave(generate::Job& job) override;
  void choose(const generate::Step& step) override;
  void deliver(const generate::Step& step) override;
  void reset() override { listener_.reset(); }

 private:
  Listener& listener_;
  std::vector<const generate::Job*> seated_;  ///< By window; null if that is free.
  std::vector<Question> questions_;
};

}  // namespace warploom::whisper
