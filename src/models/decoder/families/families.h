#pragma once

#include "models/decoder/family_config.h"

namespace warploom::decoder {

extern const FamilyType gemma3, gemma4, gemma4_unified, gpt2, llama, mamba2, ministral, ministral3,
    mistral, phi3, qwen2, qwen3, qwen3_5, smollm3;

}  // namespace warploom::decoder
