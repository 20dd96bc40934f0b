#pragma once

#include <filesystem>
#include <string_view>

#include "warploom/graph_model.h"
#include "warploom/tokenizer.h"
#include "warploom/weights.h"

namespace warploom::fuzz {

/// Each fuzzer defines this. It may throw any Error but an internal one or a lack of memory.
void consume(std::string_view bytes);

/// Stops the fuzzer if a property does not hold.
void expect(bool holds, const char* property);

/// This process's own, removed at its end.
const std::filesystem::path& folder();

/// Writes a file in that folder, without waiting for the disk.
std::filesystem::path put_file(const std::filesystem::path& name, std::string_view bytes);

/// Makes every weight, and reads both of its ends.
void use(const Weights& weights);

/// Imports it at small sizes, and lowers it.
void use(const GraphModel& model);

/// Encodes a text with many kinds of character, and decodes it and some other tokens.
void use(const Tokenizer& tokenizer);

}  // namespace warploom::fuzz
