#include "base/listing.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/utf8.h"

namespace warploom {
namespace {

constexpr int line_height = 16;
constexpr int character_width = 8;
constexpr int padding = 6;
constexpr int lane_width = 7;

std::string escape_xml(const std::string& text) {
  std::string escaped;
  for (const char c : repair_utf8(text)) {
    switch (c) {
      case '&': escaped += "&amp;"; break;
      case '<': escaped += "&lt;"; break;
      case '>': escaped += "&gt;"; break;
      default: escaped += static_cast<unsigned char>(c) < ' ' ? ' ' : c;
    }
    // The only characters of valid UTF-8, beside the controls, that XML forbids become U+FFFD.
    if (escaped.ends_with("\uFFFE") || escaped.ends_with("\uFFFF")) escaped.back() = '\xBD';
  }
  return escaped;
}

/// For each entry that has users, a lane in the margin that is free down to its last user.
std::vector<int> assign_lanes(const Listing& listing) {
  std::vector<int> last_user(listing.size(), -1), lanes(listing.size(), 0), busy_until;
  for (int i = 0; i < std::ssize(listing); ++i) {
    for (const int source : listing[i].sources) last_user[source] = i;
  }
  for (int i = 0; i < std::ssize(listing); ++i) {
    if (last_user[i] < 0) continue;
    const auto lane = std::ranges::find_if(busy_until, [i](int until) { return until <= i; });
    lanes[i] = static_cast<int>(lane - busy_until.begin());
    busy_until.resize(std::max<std::size_t>(busy_until.size(), lanes[i] + 1));
    busy_until[lanes[i]] = last_user[i];
  }
  return lanes;
}

}  // namespace

std::string to_text(const Listing& listing) {
  std::string text;
  for (const ListingEntry& entry : listing) {
    text += entry.title + '\n';
    for (const std::string& detail : entry.details) text += "    " + detail + '\n';
  }
  return text;
}

std::string to_svg(const Listing& listing) {
  const std::vector<int> lanes = assign_lanes(listing);
  const int left = padding + lane_width * (2 + (lanes.empty() ? 0 : std::ranges::max(lanes)));
  std::string body;
  std::vector<int> exits;
  int top = padding, right = left;
  for (const ListingEntry& entry : listing) {
    std::size_t longest = entry.title.size();
    for (const std::string& detail : entry.details) longest = std::max(longest, detail.size());
    const int width = static_cast<int>(longest) * character_width + 2 * padding;
    const int height = static_cast<int>(entry.details.size() + 1) * line_height + padding;
    body += fmt::format("<rect x='{}' y='{}' width='{}' height='{}' rx='4'/>\n", left, top, width,
                        height);
    for (std::size_t i = 0; i <= entry.details.size(); ++i) {
      body += fmt::format("<text x='{}' y='{}'{}>{}</text>\n", left + padding,
                          top + (i + 1) * line_height, i == 0 ? " font-weight='bold'" : "",
                          escape_xml(i == 0 ? entry.title : entry.details[i - 1]));
    }
    for (const int source : entry.sources) {
      body += fmt::format("<path d='M{0} {1}H{2}V{3}H{0}l-4-3v6l4-3'/>\n", left, exits[source],
                          left - lane_width * (lanes[source] + 2), top + padding);
    }
    exits.push_back(top + height - padding);
    top += height + padding;
    right = std::max(right, left + width + padding);
  }
  return fmt::format(
      "<svg xmlns='http://www.w3.org/2000/svg' width='{}' height='{}' style='background:#fff'>\n"
      "<style>text{{font-family:monospace;font-size:13px}} rect{{fill:#eef3fb;stroke:#8aa2c8}} "
      "path{{fill:none;stroke:#555}}</style>\n{}</svg>\n",
      right, top, body);
}

}  // namespace warploom
