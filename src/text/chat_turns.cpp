#include "text/chat_turns.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/fail.h"
#include "base/utf8.h"

namespace warploom::text {
namespace {

MarkedText plain(std::string_view text) { return MarkedText(text, true); }

Turn turn_of(const ChatMessage& message, std::size_t number) {
  const auto is_valid = [](const ToolCall& call) {
    return is_utf8(call.name) && is_utf8(call.arguments);
  };
  if (!is_utf8(message.role) || !is_utf8(message.content) || !is_utf8(message.reasoning) ||
      !std::ranges::all_of(message.tool_calls, is_valid)) {
    reject("message {} of the chat is not valid UTF-8", number);
  }
  Turn turn{message.role, {}, message.tool_calls, message.reasoning, message.tool_call_id};
  const std::string_view content = message.content;
  std::size_t done = 0;
  const auto add_text_until = [&](std::size_t end) {
    if (end < done || end > content.size() || !is_utf8(content.substr(done, end - done))) {
      reject("an image is at byte {} of its message, which is out of order or no place in the text",
             end);
    }
    if (end > done || message.images.empty()) turn.append(plain(content.substr(done, end - done)));
    done = end;
  };
  for (const ChatImage& image : message.images) {
    add_text_until(image.at);
    turn.parts.emplace_back();
  }
  add_text_until(content.size());
  return turn;
}

/// A result with no id is that of the first call that has none yet.
void match_results(std::vector<Turn>& turns) {
  std::vector<ToolCall> open;
  for (Turn& turn : turns) {
    if (turn.role == "assistant") open = turn.calls;
    if (turn.role != "tool" || open.empty()) continue;
    auto call = std::ranges::find(open, turn.call_id, &ToolCall::id);
    if (call == open.end()) call = open.begin();
    turn.call_id = call->id;
    turn.tool_name = call->name;
    open.erase(call);
  }
}

/// Most templates show no ids, so a model knows a result only by its place.
std::vector<Turn> in_order_of_calls(std::vector<Turn> turns, bool one_at_a_time) {
  std::vector<Turn> all;
  for (auto turn = turns.begin(); turn != turns.end();) {
    const std::vector<ToolCall> calls = turn->calls;
    const auto end =
        std::find_if(turn + 1, turns.end(), [](const Turn& t) { return t.role != "tool"; });
    all.push_back(std::move(*turn++));
    std::map<std::string, std::ptrdiff_t> places;
    for (const ToolCall& call : calls) places.emplace(call.id, places.size());
    std::ranges::stable_sort(turn, end, {},
                             [&](const Turn& result) { return places[result.call_id]; });
    for (std::size_t i = 0; one_at_a_time && i < calls.size(); ++i) {
      if (i > 0) all.push_back({"assistant", {plain("")}});
      all.back().calls = {calls[i]};
      if (turn != end) all.push_back(std::move(*turn++));
    }
    while (turn != end) all.push_back(std::move(*turn++));
  }
  return all;
}

MarkedText written(std::span<const ToolCall> calls, const ToolFormat& format) {
  MarkedText text(format.opening);
  for (const ToolCall& call : calls) {
    text.append(MarkedText(&call == calls.data() ? "" : format.separator));
    text.append(MarkedText(format.before_name));
    text.append(plain(call.name));
    text.append(MarkedText(format.before_arguments));
    text.append(plain(call.arguments.empty() ? "{}" : call.arguments));
    text.append(MarkedText(format.after_arguments));
  }
  text.append(MarkedText(format.closing));
  return text;
}

void begin_paragraph(Turn& turn) {
  const auto& last = turn.parts.back();
  if (last && last->size() > 0) turn.append(plain("\n\n"));
}

/// They and the user's message after them become one, since some templates insist on turns.
std::vector<Turn> with_results_from_user(std::vector<Turn> turns) {
  std::vector<Turn> all;
  bool follows_result = false;
  for (Turn& turn : turns) {
    const bool is_result = turn.role == "tool";
    if (is_result) {
      turn.parts.insert(turn.parts.begin(), MarkedText("<tool_response>\n"));
      turn.append(MarkedText("\n</tool_response>"));
      turn.role = "user";
    }
    if (std::exchange(follows_result, is_result) && turn.role == "user") {
      all.back().append(plain("\n"));
    } else {
      all.push_back(turn);
      all.back().parts.clear();
    }
    for (const std::optional<MarkedText>& part : turn.parts)
      part ? all.back().append(*part) : all.back().parts.push_back(part);
  }
  return all;
}

void describe_tools(std::vector<Turn>& turns, std::span<const std::string> definitions,
                    const ToolSupport& support) {
  MarkedText text("You can call these functions:\n\n");
  for (const std::string& definition : definitions) text.append(plain(definition + "\n"));
  text.append(
      MarkedText("\nTo call one, reply in this form, with its arguments as a JSON object:\n"));
  const ToolCall example{.name = "NAME", .arguments = "ARGUMENTS"};
  text.append(written({&example, 1}, *support.format));
  text.append(MarkedText("\nYou will then get its result. If no function helps, just answer."));

  if (turns.empty() || (support.shows_system && turns[0].role != "system"))
    turns.insert(turns.begin(), {"system", {plain("")}});
  begin_paragraph(turns[0]);
  turns[0].append(text);
}

}  // namespace

void Turn::append(const MarkedText& text) {
  if (parts.empty() || !parts.back()) parts.emplace_back(MarkedText());
  if (std::optional<MarkedText>& last = parts.back()) last->append(text);
}

std::vector<Turn> turns_of(std::span<const ChatMessage> messages,
                           std::span<const std::string> definitions, const ToolSupport& support) {
  std::vector<Turn> turns;
  for (const ChatMessage& message : messages) turns.push_back(turn_of(message, turns.size() + 1));
  match_results(turns);
  turns = in_order_of_calls(std::move(turns), !support.shows_parallel_calls);
  for (Turn& turn : turns) {
    if (support.shows_calls || turn.calls.empty()) continue;
    begin_paragraph(turn);
    turn.append(written(std::exchange(turn.calls, {}), *support.format));
  }
  if (!support.shows_results) turns = with_results_from_user(std::move(turns));
  if (!support.shows_tools && !definitions.empty()) describe_tools(turns, definitions, support);
  return turns;
}

}  // namespace warploom::text
