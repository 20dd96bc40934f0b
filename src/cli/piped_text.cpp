#include "cli/piped_text.h"

#include <array>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <iostream>
#include <utility>

#include "base/fail.h"
#include "cli/prompt_text.h"

namespace warploom::cli {
namespace {

using Block = std::array<char, 64 << 10>;

void append(std::string& text, const Block& block, std::size_t size, std::size_t most_mebibytes) {
  if (text.size() + size > most_mebibytes << 20) {
    reject(
        "the input has more than {} MiB of text, which {}", most_mebibytes,
        most_mebibytes == prompt_mebibytes ? "cannot fit the context" : "is the limit; split it");
  }
  text.append(block.data(), size);
}

// nohup leaves an input that is open only for writing, and means none.
void throw_if_unreadable() {
  if (std::ferror(stdin) == 0 || errno == EBADF) return;
  fail(ErrorKind::io, "cannot read standard input: {}", std::strerror(errno));
}

/// Windows PowerShell and Notepad's "Unicode" write UTF-16, with a byte order mark.
std::string as_utf8(std::string text) {
  if (!text.starts_with("\xFF\xFE") && !text.starts_with("\xFE\xFF")) return text;
  const bool is_big_endian = text[0] == '\xFE';
  const auto byte = [&](std::size_t at) { return static_cast<unsigned char>(text[at]); };
  std::u16string units;
  for (std::size_t i = 2; i + 1 < text.size(); i += 2)
    units += static_cast<char16_t>(byte(i + is_big_endian) | byte(i + !is_big_endian) << 8);
  // A path is the standard library's converter.
  try {
    if (text.size() % 2 == 0) return std::filesystem::path(units).string();
  } catch (const std::filesystem::filesystem_error&) {  // NOLINT(bugprone-empty-catch)
  }
  reject("the input starts as UTF-16, but cannot be read so; save it as UTF-8");
}

}  // namespace

std::string read_piped_text(std::size_t most_mebibytes) {
  std::string text;
  for (Block block; std::cin.good();) {
    std::cin.read(block.data(), block.size());
    append(text, block, std::cin.gcount(), most_mebibytes);
  }
  throw_if_unreadable();
  return clean_prompt(as_utf8(std::move(text)));
}

std::optional<std::string> read_piped_line() {
  std::string line;
  for (Block block;; std::cin.clear()) {
    const bool has_break = std::cin.getline(block.data(), block.size()).good();
    append(line, block, std::cin.gcount() - (has_break ? 1 : 0), prompt_mebibytes);
    if (has_break) return clean_prompt(line);
    if (std::cin.eof() || std::cin.bad()) break;
  }
  throw_if_unreadable();
  return line.empty() ? std::nullopt : std::optional(clean_prompt(line));
}

}  // namespace warploom::cli
