#pragma once

// What sets the families with recurrent layers apart; read after the sizes that all have.

#include "models/decoder/config.h"

namespace warploom::decoder {

void read_mamba2(const Config& config, DecoderConfig& c);
void read_qwen3_5(const Config& config, DecoderConfig& c);

}  // namespace warploom::decoder
