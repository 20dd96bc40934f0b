#pragma once

// How each family of models writes its calls of tools.

#include <array>
#include <string_view>

namespace warploom::text {

enum class CallSyntax {
  object,   ///< A JSON object with the name and the arguments, or a list of those.
  named,    ///< The name, and then the arguments in JSON.
  gemma,    ///< The same, with bare keys, and a token for a quotation mark.
  xml,      ///< The name, and then a tag for each argument.
  harmony,  ///< The name is in the header of a message, and the arguments are its content.
};

/// As a model was trained to write them, calls are
///
///     opening before_name NAME before_arguments ARGUMENTS after_arguments separator ... closing
struct ToolFormat {
  std::string_view sign;  ///< A chat template with this in its source has this format.
  CallSyntax syntax;
  std::string_view opening, before_name, before_arguments, after_arguments, separator, closing;

  // Reading is lenient, and goes by these. Unused places are empty.
  std::array<std::string_view, 2> triggers;  ///< Each starts a call.
  std::array<std::string_view, 2> leads;     ///< These may stand before its name.
  std::array<std::string_view, 3> closers;   ///< And these after its arguments.

  bool has_one_call = false;  ///< In a reply.

  /// With no mark of its own, a call must be at the start of the answer.
  std::string_view other_opening{};  ///< One that some of the family's models write instead.

  bool is_bare() const { return triggers[0] == "{"; }
};

constexpr std::string_view gemma_quote = "<|\"|>";

/// Null if the template has none that is known.
const ToolFormat* find_tool_format(std::string_view template_source);

/// Hermes's, which a model with no format of its own is asked to use.
const ToolFormat& usual_tool_format();
const ToolFormat& harmony_tool_format();

}  // namespace warploom::text
