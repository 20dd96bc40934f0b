#pragma once

#include <string>
#include <vector>

namespace warploom {

struct ListingEntry {
  std::string title;
  std::vector<std::string> details;
  std::vector<int> sources;  ///< Earlier entries whose results this one uses.
};

/// A program at any stage of compilation, ready to be shown.
using Listing = std::vector<ListingEntry>;

std::string to_text(const Listing& listing);

/// The entries from top to bottom, with a line in the margin from each source to its user.
std::string to_svg(const Listing& listing);

}  // namespace warploom
