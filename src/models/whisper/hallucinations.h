#pragma once

// Whisper answers music and noise with text. Such text owes nothing to the words in the audio, so
// it is as likely when the audio is played backwards, and real speech is not.

#include <vector>

#include "models/whisper/frontend.h"
#include "models/whisper/listener.h"
#include "models/whisper/window.h"

namespace warploom::whisper {

struct Reading;

/// For each segment of `reading`, whether it was made up. Only suspects cost a further run of the
/// encoder. `prompt` is that of the task alone.
std::vector<bool> find_hallucinations(Listener& listener, const Seat& seat,
                                      const Frontend& frontend, const Window& window,
                                      const Reading& reading, std::vector<TokenId> prompt);

}  // namespace warploom::whisper
