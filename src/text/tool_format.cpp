#include "text/tool_format.h"

namespace warploom::text {
namespace {

using enum CallSyntax;

constexpr std::string_view name_key = R"({"name": ")", arguments_key = R"(", "arguments": )";

constexpr ToolFormat hermes{.sign = "<tool_call>",
                            .syntax = object,
                            .before_name = "<tool_call>\n{\"name\": \"",
                            .before_arguments = arguments_key,
                            .after_arguments = "}\n</tool_call>",
                            .separator = "\n",
                            .triggers = {"<tool_call>"},
                            .closers = {"</tool_call>"}};

constexpr ToolFormat qwen_xml{.sign = "<parameter=",
                              .syntax = xml,
                              .before_name = "<tool_call>\n<function=",
                              .before_arguments = ">\n",
                              .after_arguments = "\n</function>\n</tool_call>",
                              .separator = "\n",
                              .triggers = {"<tool_call>", "<function="},
                              .leads = {"<function="},
                              .closers = {"</tool_call>"}};

constexpr ToolFormat gpt_oss{.sign = "<|channel|>",
                             .syntax = harmony,
                             .before_name = "<|channel|>commentary to=functions.",
                             .before_arguments = " <|constrain|>json<|message|>",
                             .has_one_call = true};

constexpr ToolFormat gemma4{.sign = "<|tool_call>",
                            .syntax = gemma,
                            .before_name = "<|tool_call>call:",
                            .after_arguments = "<tool_call|>",
                            .triggers = {"<|tool_call>"},
                            .leads = {"call:"},
                            .closers = {"<tool_call|>"}};

constexpr ToolFormat mistral{.sign = "[ARGS]",
                             .syntax = named,
                             .before_name = "[TOOL_CALLS]",
                             .before_arguments = "[ARGS]",
                             .triggers = {"[TOOL_CALLS]"}};

constexpr ToolFormat listing(std::string_view mark, std::string_view opening) {
  return {.sign = mark,
          .syntax = object,
          .opening = opening,
          .before_name = name_key,
          .before_arguments = arguments_key,
          .after_arguments = "}",
          .separator = ", ",
          .closing = "]",
          .triggers = {mark}};
}
constexpr ToolFormat early_mistral = listing("[TOOL_CALLS]", "[TOOL_CALLS][");
constexpr ToolFormat granite = [] {
  ToolFormat format = listing("<|tool_call|>", "<|tool_call|>[");
  // Granite 3.1 writes the mark without its bars.
  format.triggers[1] = "<tool_call>";
  format.other_opening = "<tool_call>[";
  return format;
}();

constexpr std::string_view calls_begin = "<｜tool▁calls▁begin｜>",
                           calls_end = "<｜tool▁calls▁end｜>";
constexpr std::string_view call_begin = "<｜tool▁call▁begin｜>", call_end = "<｜tool▁call▁end｜>";

constexpr ToolFormat deepseek{.sign = call_begin,
                              .syntax = named,
                              .opening = calls_begin,
                              .before_name = call_begin,
                              .before_arguments = "<｜tool▁sep｜>",
                              .after_arguments = call_end,
                              .closing = calls_end,
                              .triggers = {calls_begin, call_begin},
                              .leads = {call_begin, "function<｜tool▁sep｜>"},
                              .closers = {"```", call_end, calls_end}};

constexpr ToolFormat early_deepseek = [] {
  ToolFormat format = deepseek;
  format.before_name = "<｜tool▁call▁begin｜>function<｜tool▁sep｜>";
  format.before_arguments = "\n```json\n";
  format.after_arguments = "\n```<｜tool▁call▁end｜>";
  format.separator = "\n";
  return format;
}();

constexpr ToolFormat llama{.sign = "ipython",
                           .syntax = object,
                           .before_name = name_key,
                           .before_arguments = R"(", "parameters": )",
                           .after_arguments = "}",
                           .triggers = {"{"},
                           .has_one_call = true};

}  // namespace

const ToolFormat* find_tool_format(std::string_view template_source) {
  const auto has = [&](std::string_view part) {
    return template_source.find(part) != std::string_view::npos;
  };
  // Some have the signs of later ones too.
  for (const ToolFormat* format : {&qwen_xml, &hermes, &gpt_oss, &gemma4, &mistral, &early_mistral,
                                   &granite, &deepseek, &llama}) {
    if (!has(format->sign)) continue;
    return format == &deepseek && has("```json") ? &early_deepseek : format;
  }
  return nullptr;
}

const ToolFormat& usual_tool_format() { return hermes; }
const ToolFormat& harmony_tool_format() { return gpt_oss; }

}  // namespace warploom::text
