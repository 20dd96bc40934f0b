#pragma once

#include "models/decoder/family_config.h"

namespace warploom::decoder {

extern const FamilyType deepseek_v3, gemma3, gemma4, gemma4_unified, gpt2, gpt_oss, granite_moe,
    llama, mamba2, ministral, ministral3, mistral, mixtral, phi3, qwen2, qwen3, qwen3_moe, qwen3_vl,
    qwen3_vl_moe, qwen3_5, qwen3_5_moe, smollm3;

}  // namespace warploom::decoder
