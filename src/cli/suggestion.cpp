#include "cli/suggestion.h"

#include <algorithm>

#include "base/parse.h"

namespace warploom::cli {
namespace {

/// Damerau and Levenshtein's: insertions, deletions, changes and swaps of neighbours.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector table(a.size() + 1, std::vector<std::size_t>(b.size() + 1));
  for (std::size_t i = 0; i <= a.size(); ++i) {
    for (std::size_t j = 0; j <= b.size(); ++j) {
      std::size_t& edits = table[i][j] = i + j;
      if (i == 0 || j == 0) continue;
      edits = std::min({table[i - 1][j] + 1, table[i][j - 1] + 1,
                        table[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        edits = std::min(edits, table[i - 2][j - 2] + 1);
      }
    }
  }
  return table.back().back();
}

std::string letters_of(std::string_view name) {
  std::string letters = to_lower(name.substr(0, 64));
  std::erase_if(letters, [](char c) { return c == '-' || c == '_'; });
  return letters;
}

}  // namespace

std::string suggestion(std::string_view typed, const std::vector<std::string>& names) {
  const std::string given = letters_of(typed);
  std::string best;
  std::size_t fewest = given.size() / 3 + 1;
  for (const std::string& name : names) {
    const std::string known = letters_of(name);
    std::size_t edits = edit_distance(given, known);
    if (given.size() >= 3 && known.find(given) != known.npos)
      edits = std::min<std::size_t>(edits, 1);
    if (edits >= fewest) continue;
    fewest = edits;
    best = name;
  }
  return best.empty() ? "" : "; did you mean " + best + "?";
}

}  // namespace warploom::cli
