#pragma once

#include <optional>

#include "text/definition.h"

namespace warploom::text {

/// The checkpoint's GGUF metadata, if it has any and that describes a tokenizer.
std::optional<Config> gguf_with_tokenizer(const Checkpoint& checkpoint);

Definition read_gguf_tokenizer(const Config& metadata);
TokenRoles read_gguf_roles(const Config& metadata);

/// From the checkpoint's GGUF metadata if they describe a tokenizer, and else from its files.
Definition read_definition(const Checkpoint& checkpoint);

}  // namespace warploom::text
