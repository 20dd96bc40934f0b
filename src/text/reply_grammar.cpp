// The parts of a reply, as one of XGrammar's structural tags.

#include "text/reply_grammar.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "text/json_schema.h"

namespace warploom::text {
namespace {

using Json = nlohmann::ordered_json;

Json list_of(const char* type, Json elements) {
  return {{"type", type}, {"elements", std::move(elements)}};
}
Json in_turn(std::initializer_list<Json> parts) {
  return list_of("sequence", Json::array_t(parts));
}
Json one_of(Json::array_t parts) { return list_of("or", std::move(parts)); }
Json optional(Json part) { return {{"type", "optional"}, {"content", std::move(part)}}; }
Json repeated(Json part) { return {{"type", "star"}, {"content", std::move(part)}}; }
Json pattern(std::string_view regex) { return {{"type", "regex"}, {"pattern", regex}}; }
Json text_without(std::vector<std::string> parts) {
  return {{"type", "any_text"}, {"excludes", std::move(parts)}};
}

Json value_of(const std::string& schema, std::string_view style) {
  // With more room for white space, small models may write nothing else.
  Json value{{"type", "json_schema"},
             {"json_schema", Json::parse(enforceable_schema(schema))},
             {"style", style},
             {"max_whitespace_cnt", 1}};
  // XGrammar lets control characters into some strings.
  for (char c = 0; style == "json" && c < ' '; ++c) value["excludes"].push_back(std::string(1, c));
  return value;
}

class Composer {
 public:
  Composer(GrammarCompiler& compiler, const Tokenizer& tokenizer, const ReplyFormat& format)
      : compiler_(compiler), tokenizer_(tokenizer), format_(format) {}

  Json reply(const std::optional<GrammarSource>& answer) const {
    if (format_.needs_call) return in_turn({reasoning(), calls()});
    const Json head = literal(format_.is_harmony ? "<|channel|>final<|message|>" : "");
    const Json body = in_turn({head, answer ? constrained(*answer) : free_answer()});
    return in_turn({reasoning(), format_.calls != nullptr ? one_of({body, calls()}) : body});
  }

 private:
  std::string spelled(std::string_view text) const { return in_grammar(tokenizer_, text); }
  Json literal(std::string_view text) const {
    return {{"type", "const_string"}, {"value", spelled(text)}};
  }

  Json harmony_content() const {
    return text_without({spelled("<|end|>"), spelled("<|start|>"), spelled("<|channel|>")});
  }

  Json reasoning() const {
    if (format_.start == ReplyFormat::Start::answer) return literal("");
    Json rest = in_turn(
        {format_.is_harmony ? harmony_content() : text_without({spelled(format_.reasoning_closer)}),
         literal(format_.reasoning_closer),
         format_.is_harmony ? literal("<|start|>assistant") : pattern("\n{0,2}")});
    if (format_.start == ReplyFormat::Start::reasoning) return rest;
    return optional(in_turn({literal(format_.reasoning_opener), rest}));
  }

  Json constrained(const GrammarSource& answer) const {
    compiler_.matcher_for(answer);  // Alone, it gives the errors that name it.
    if (answer.kind == GrammarKind::regex) return pattern(answer.text);
    if (answer.kind == GrammarKind::json_schema) return value_of(answer.text, "json");
    return {{"type", "grammar"}, {"grammar", answer.text}};
  }

  /// Calls may follow it.
  Json free_answer() const {
    if (format_.is_harmony) return harmony_content();
    if (format_.calls->is_bare())
      return in_turn({pattern(R"(\s{0,2}[^{\s\x01])"), text_without({})});
    std::vector<std::string> triggers;
    for (const std::string_view trigger : format_.calls->triggers) {
      if (!trigger.empty()) triggers.push_back(spelled(trigger));
    }
    return in_turn({text_without(triggers), optional(calls())});
  }

  Json arguments(const Tool& tool) const {
    const CallSyntax syntax = format_.calls->syntax;
    const char* style = syntax == CallSyntax::xml     ? "qwen_xml"
                        : syntax == CallSyntax::gemma ? "gemma"
                                                      : "json";
    const std::string any_object = R"({"type": "object"})";
    if (!tool.strict && !format_.needs_call) return value_of(any_object, style);
    try {
      Json schema = Json::parse(tool.parameters);
      if (!schema.contains("$ref")) schema.emplace("type", "object");
      compiler_.matcher_for({GrammarKind::json_schema, schema.dump()});
      return value_of(schema.dump(), style);
    } catch (const Error& error) {
      if (tool.strict) reject("the tool '{}' is strict, and {}", tool.name, error.what());
      return value_of(any_object, style);
    }
  }

  Json calls() const {
    const ToolFormat& f = *format_.calls;
    Json::array_t tools;
    for (const Tool& tool : format_.tools) {
      tools.push_back(
          in_turn({literal(tool.name + std::string(f.before_arguments)), arguments(tool)}));
    }
    const Json call = in_turn({literal(f.before_name), one_of(tools), literal(f.after_arguments)});
    const Json more = format_.has_one_call || f.has_one_call
                          ? literal("")
                          : repeated(in_turn({literal(f.separator), call}));
    Json opening = literal(f.opening);
    if (!f.other_opening.empty()) opening = one_of({opening, literal(f.other_opening)});
    return in_turn({opening, call, more, literal(f.closing)});
  }

  GrammarCompiler& compiler_;
  const Tokenizer& tokenizer_;
  const ReplyFormat& format_;
};

}  // namespace

std::optional<GrammarMatcher> reply_matcher(const std::function<GrammarCompiler&()>& compiler,
                                            const Tokenizer& tokenizer, const ReplyFormat& format,
                                            const std::optional<GrammarSource>& answer) {
  if (!answer && !format.needs_call && std::ranges::none_of(format.tools, &Tool::strict))
    return std::nullopt;
  if (answer && format.calls == nullptr && format.start == ReplyFormat::Start::answer)
    return compiler().matcher_for(*answer);
  const Json tag{{"type", "structural_tag"},
                 {"format", Composer(compiler(), tokenizer, format).reply(answer)}};
  return compiler().matcher_for({GrammarKind::structural_tag, tag.dump()});
}

}  // namespace warploom::text
