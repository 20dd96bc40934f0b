#include "formats/mmproj_file.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <tuple>

#include "base/parse.h"
#include "formats/file_source.h"

namespace warploom::formats {
namespace {

using Words = std::vector<std::string>;

/// The best first: 16 bits lose nothing that the model was trained with.
constexpr auto types = std::to_array<std::string_view>({"bf16", "f16", "fp16", "f32", "fp32"});

Words words_of(std::string_view file) {
  std::string name = to_lower(std::filesystem::path(file).stem().string());
  std::ranges::replace_if(name, [](char c) { return c == '_' || c == '.'; }, '-');
  Words words;
  for (std::string_view rest = name; !rest.empty();) words.emplace_back(take_until(rest, '-'));
  return words;
}

/// Takes out what does not name a model, and gives the place of the type among `types`.
std::ptrdiff_t keep_model_words(Words& words) {
  const std::ptrdiff_t rank = std::ranges::find_first_of(types, words) - types.begin();
  const auto is_quantised_type = [](const std::string& word) {
    return word.size() == 2 && word[0] == 'q' && parse_count(word.substr(1));
  };
  words.erase(std::ranges::find_if(words, is_quantised_type), words.end());
  std::erase_if(words, [](const std::string& word) {
    return word == "mmproj" || word == "model" || std::ranges::count(types, word) != 0;
  });
  return rank;
}

}  // namespace

std::string mmproj_for(std::string_view model, std::vector<std::string> files, bool one_model) {
  const Words own = words_of(model);
  std::ranges::sort(files);
  std::string best;
  std::tuple<std::ptrdiff_t, std::ptrdiff_t> best_fit;
  for (const std::string& file : files) {
    Words words = words_of(file);
    if (!file.ends_with(".gguf") || file.starts_with('.') || !stays_inside(file) ||
        std::ranges::count(words, "mmproj") == 0) {
      continue;
    }
    const std::ptrdiff_t rank = keep_model_words(words);
    const bool fits = std::ranges::all_of(
        words, [&](const std::string& word) { return std::ranges::count(own, word) != 0; });
    const std::tuple fit(fits ? std::ssize(words) : -1, -rank);
    if ((fits || one_model) && (best.empty() || fit > best_fit)) best = file, best_fit = fit;
  }
  return best;
}

}  // namespace warploom::formats
