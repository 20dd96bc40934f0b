#include "text/tool_support.h"

#include "warploom/error.h"

namespace warploom::text {

ToolSupport ToolSupport::probe(const ToolFormat* own_format, const Render& render) {
  const ChatOptions offer{.tools = {{"weave_cloth", "Weaves."}}};
  const auto shows = [&](const ToolSupport& support, const std::vector<ChatMessage>& chat,
                         std::string_view part) {
    try {
      return render(chat, offer, support).find(part) != std::string::npos;
    } catch (const Error&) {
      return false;
    }
  };
  const ChatMessage question{"user", "Well?"};
  const ToolCall first{"1", "weave_cloth", R"({"yarn": "linen"})"},
      second{"2", "weave_cloth", R"({"yarn": "velvet"})"};
  const ChatMessage result{.role = "tool", .content = "tweed", .tool_call_id = first.id};
  const std::vector<ChatMessage> one_call{question, {"assistant", "", {}, {first}}, result};

  ToolSupport plain;
  plain.shows_system = shows(plain, {{"system", "Be terse."}, question}, "Be terse.");
  const ChatMessage answer{"assistant", "Yes."}, more{"user", "Go on."};
  plain.shows_late_system =
      shows(plain, {question, answer, {"system", "Be terse."}, more}, "Be terse.");
  plain.shows_repeated_roles = shows(plain, {question, more}, more.content);
  if (own_format == nullptr) return plain;

  ToolSupport own = plain;
  own.format = own_format;
  own.shows_tools = own.shows_results = true;
  own.shows_tools = shows(own, {question}, "weave_cloth");
  for (int form = 0; form < 4 && !own.shows_calls; ++form) {
    own.has_arguments_as_text = form % 2 != 0;
    own.has_none_for_empty = form / 2 != 0;
    own.shows_calls = true;
    own.shows_calls = shows(own, one_call, "linen");
  }
  own.shows_results = shows(own, one_call, "tweed");
  own.shows_user_after_result = shows(own, {question, one_call[1], result, more}, more.content);
  own.shows_parallel_calls =
      shows(own, {question, {"assistant", "", {}, {first, second}}, result}, "velvet");
  // Only calls in JSON can be written for a template.
  const bool is_json =
      own_format->syntax == CallSyntax::object || own_format->syntax == CallSyntax::named;
  return is_json || (own.shows_tools && own.shows_calls) ? own : plain;
}

}  // namespace warploom::text
