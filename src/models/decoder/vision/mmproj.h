#pragma once

#include "models/decoder/vision/image_encoder.h"
#include "warploom/checkpoint.h"

namespace warploom::decoder {

/// An image encoder as llama.cpp's converter writes it. Throws unless it is for a language model of
/// `text_width`. What such a file leaves out is as the family's published models have it.
VisionSource read_mmproj(const Checkpoint& file, std::int64_t text_width);

}  // namespace warploom::decoder
