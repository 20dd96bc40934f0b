#include "text/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>

#include "base/fail.h"

namespace warploom::text {
namespace {

PCRE2_SPTR units_of(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

std::string describe(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

}  // namespace

Pattern::Pattern(std::string_view expression) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(pcre2_compile(units_of(expression), expression.size(), PCRE2_UTF | PCRE2_UCP, &error,
                            &offset, nullptr),
              pcre2_code_free);
  if (!code_) {
    fail(ErrorKind::unsupported, "cannot compile the pattern {} at offset {}: {}", expression,
         offset, describe(error));
  }
  // Where the system forbids generated code this fails, and matching gives the same results slower.
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
}

std::vector<std::string_view> Pattern::split(std::string_view text) const {
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  if (!match) fail(ErrorKind::out_of_memory, "cannot allocate memory to match a pattern");
  const PCRE2_SIZE* range = pcre2_get_ovector_pointer(match.get());

  std::vector<std::string_view> pieces;
  std::size_t done = 0;
  while (done < text.size()) {
    const int result = pcre2_match(code_.get(), units_of(text), text.size(), done,
                                   PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, match.get(), nullptr);
    if (result == PCRE2_ERROR_NOMATCH) break;
    if (result < 0) fail(ErrorKind::unsupported, "cannot split the text: {}", describe(result));
    if (range[0] > done) pieces.push_back(text.substr(done, range[0] - done));
    pieces.push_back(text.substr(range[0], range[1] - range[0]));
    done = range[1];
  }
  if (done < text.size()) pieces.push_back(text.substr(done));
  return pieces;
}

}  // namespace warploom::text
