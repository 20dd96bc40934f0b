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

bool has_image(const Turn& turn) { return std::ranges::any_of(turn.parts, std::logical_not()); }

bool is_empty(const Turn& turn) {
  return turn.calls.empty() && std::ranges::all_of(turn.parts, [](const auto& text) {
           return text && text->size() == 0;
         });
}

void append_parts(Turn& turn, const Turn& more) {
  for (const std::optional<MarkedText>& part : more.parts)
    part ? turn.append(*part) : turn.parts.push_back(part);
}

/// Templates have no place for an image in a result, so the user shows it after the last of them.
std::vector<Turn> with_images_from_user(std::vector<Turn> turns) {
  std::vector<Turn> all;
  Turn shown{"user"};
  for (Turn& turn : turns) {
    if (turn.role == "tool") {
      const auto parts = std::exchange(turn.parts, {plain("")});
      for (const std::optional<MarkedText>& part : parts)
        part ? turn.append(*part) : shown.parts.push_back(part);
    } else if (!shown.parts.empty()) {
      if (turn.role == "user") append_parts(shown, turn);
      all.push_back(std::exchange(shown, {"user"}));
      if (turn.role == "user") continue;
    }
    all.push_back(std::move(turn));
  }
  if (!shown.parts.empty()) all.push_back(std::move(shown));
  return all;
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
    append_parts(all.back(), turn);
  }
  return all;
}

/// Where the template would refuse or drop a message, it joins the one before it.
std::vector<Turn> taking_turns(std::vector<Turn> turns, const ToolSupport& support) {
  const bool alternates = !support.shows_repeated_roles;
  std::vector<Turn> all;
  for (Turn& turn : turns) {
    const std::string last = all.empty() ? "" : all.back().role;
    const bool is_at_start = all.empty() || (all.size() == 1 && last == "system");
    const bool is_unshown =
        turn.role == "system" && !(all.empty() ? support.shows_system : support.shows_late_system);
    if (is_unshown && !(is_at_start && support.shows_system)) turn.role = "user";
    if (alternates && turn.role == "assistant") {
      if (is_empty(turn)) continue;
      if (is_at_start) all.push_back({"user", {plain("")}});
    }
    const bool repeats = turn.role == last && last != "tool" && all.back().calls.empty();
    const bool interrupts =
        turn.role == "user" && last == "tool" && !support.shows_user_after_result;
    if ((repeats && (alternates || is_unshown)) || (interrupts && !has_image(turn))) {
      if (!is_empty({.parts = turn.parts})) begin_paragraph(all.back());
      append_parts(all.back(), turn);
      all.back().calls = std::move(turn.calls);
      continue;
    }
    if (interrupts) all.push_back({"assistant", {plain("I have the results.")}});
    all.push_back(std::move(turn));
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

bool is_plain_dialogue(std::span<const ChatMessage> messages) {
  if (!messages.empty() && messages[0].role == "system") messages = messages.subspan(1);
  std::string_view last = "assistant";
  return std::ranges::all_of(messages, [&](const ChatMessage& message) {
    const bool is_silent = message.role == "assistant" && message.content.empty();
    return std::exchange(last, message.role) != message.role && message.role != "system" &&
           message.tool_calls.empty() && !is_silent;
  });
}

std::vector<Turn> turns_of(std::span<const ChatMessage> messages,
                           std::span<const std::string> definitions, const ToolSupport& support) {
  std::vector<Turn> turns;
  for (const ChatMessage& message : messages) turns.push_back(turn_of(message, turns.size() + 1));
  match_results(turns);
  turns = in_order_of_calls(with_images_from_user(std::move(turns)), !support.shows_parallel_calls);
  for (Turn& turn : turns) {
    if (support.shows_calls || turn.calls.empty()) continue;
    begin_paragraph(turn);
    turn.append(written(std::exchange(turn.calls, {}), *support.format));
  }
  if (!support.shows_results) turns = with_results_from_user(std::move(turns));
  turns = taking_turns(std::move(turns), support);
  if (!support.shows_tools && !definitions.empty()) describe_tools(turns, definitions, support);
  return turns;
}

}  // namespace warploom::text
