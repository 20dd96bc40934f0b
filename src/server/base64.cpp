#include "server/base64.h"

#include <openssl/evp.h>

#include <memory>

namespace warploom::server {

std::string to_base64(std::string_view bytes) {
  std::string text((bytes.size() + 2) / 3 * 4, '\0');
  EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                  reinterpret_cast<const unsigned char*>(bytes.data()),
                  static_cast<int>(bytes.size()));
  return text;
}

std::optional<std::string> from_base64(std::string_view text) {
  const std::unique_ptr<EVP_ENCODE_CTX, void (*)(EVP_ENCODE_CTX*)> state(EVP_ENCODE_CTX_new(),
                                                                         EVP_ENCODE_CTX_free);
  if (!state) throw std::bad_alloc();
  EVP_DecodeInit(state.get());
  std::string bytes(text.size(), '\0');
  auto* out = reinterpret_cast<unsigned char*>(bytes.data());
  int size = 0, last = 0;
  if (EVP_DecodeUpdate(state.get(), out, &size, reinterpret_cast<const unsigned char*>(text.data()),
                       static_cast<int>(text.size())) < 0 ||
      EVP_DecodeFinal(state.get(), out + size, &last) < 0) {
    return std::nullopt;
  }
  bytes.resize(size + last);
  return bytes;
}

}  // namespace warploom::server
