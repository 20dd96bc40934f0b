#include "models/decoder/families/families.h"

namespace warploom::decoder {
namespace {

class Llama final : public Family {
 public:
  Llama(const Config& config, DecoderConfig& c) {
    read_sizes(config, {32000, 4096, 11008, 32, 32, 0, 0, 2048}, c);
    read_one_rope(config, c);
    qkv_bias_ = output_bias_ = config.boolean("attention_bias", false);
    mlp_bias_ = config.boolean("mlp_bias", false);
  }
};

}  // namespace

const FamilyType llama{"llama", read_as<Llama>};

}  // namespace warploom::decoder
