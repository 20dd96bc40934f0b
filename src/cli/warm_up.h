#pragma once

#include "server/server.h"

namespace warploom::cli {

/// Gives a model made-up work, so that its first clients do not wait for its weights and its
/// graphs. `chats` is the most that run at once, or 0 for the model's default.
void warm_up(const server::Model& model, const Device& device, int chats, const Reporter& reporter);

}  // namespace warploom::cli
