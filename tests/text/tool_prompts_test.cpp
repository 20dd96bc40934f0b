// How tools, calls and results reach a prompt, whatever a template knows of them.

#include "support/decoder.h"
#include "warploom/chat.h"
#include "warploom/checkpoint.h"

namespace warploom {
namespace {

using testing::AllOf;
using testing::EndsWith;
using testing::HasSubstr;
using testing::StartsWith;

class ToolPrompts : public testing::Test {
 protected:
  std::string render(const std::string& source) const {
    return ChatTemplate::parse(source).render(chat, options);
  }

  const std::string turns = "{% for m in messages %}[{{ m.role }}: {{ m.content }}]{% endfor %}";
  ChatOptions options{.tools = {{"dye", "Dyes.", R"({"z": 1, "a": 2.5})"}}};
  std::vector<ChatMessage> chat{
      {"user", "Go."},
      {"assistant", "", {}, {{"a", "dye", R"({"hue": "red"})"}, {"b", "spin", ""}}},
      {.role = "tool", .content = "spun", .tool_call_id = "b"},
      {.role = "tool", .content = "dyed", .tool_call_id = "a"}};
};

TEST_F(ToolPrompts, AreAsTransformersGivesThemWithResultsInTheOrderOfCalls) {
  EXPECT_EQ(
      render("{# <tool_call> #}{{ tools | tojson }}{% for m in messages %}|{{ m.name }}={{ "
             "m.content }}"
             "{% for c in m.tool_calls %}{{ c.id | length }}{{ c.function | tojson }}{% endfor "
             "%}{% endfor %}"),
      R"([{"type": "function", "function": {"name": "dye", "description": "Dyes.", "parameters": {"z": 1, "a": 2.5}}}])"
      R"(|=Go.|=9{"name": "dye", "arguments": {"hue": "red"}}9{"name": "spin", "arguments": {}}|dye=dyed|spin=spun)");
}

TEST_F(ToolPrompts, AreWrittenOutForATemplateThatKnowsNone) {
  chat.push_back({"user", "And?"});
  EXPECT_THAT(render(turns),
              AllOf(StartsWith("[system: You can call"),
                    HasSubstr(R"({"name":"dye","description":"Dyes.")"),
                    EndsWith("[user: Go.][assistant: <tool_call>\n{\"name\": \"dye\", "
                             "\"arguments\": {\"hue\": \"red\"}}\n</tool_call>\n"
                             "<tool_call>\n{\"name\": \"spin\", \"arguments\": {}}\n</tool_call>]"
                             "[user: "
                             "<tool_response>\ndyed\n</tool_response>\n<tool_response>\nspun\n</"
                             "tool_response>\nAnd?]")));
  EXPECT_THAT(
      render("{% if messages[0].role == 'system' %}{{ raise_exception('No') }}{% endif %}" + turns),
      StartsWith("[user: Go.\n\nYou can call"));
  options.tool_choice = ToolChoice::none;
  EXPECT_THAT(render(turns), StartsWith("[user: Go.][assistant"));
}

TEST_F(ToolPrompts, SuitATemplateThatTakesOneCallAsTextAndNoContent) {
  EXPECT_EQ(render("{# ipython #}{{ tools[0].function.name }}{% for m in messages %}|{% if "
                   "m.content is none %}"
                   "{{ '' + m.tool_calls[0].function.arguments }}{% else %}{{ m.content }}{% endif "
                   "%}{% endfor %}"),
            R"(dye|Go.|{"hue": "red"}|dyed|{}|spun)");
}

TEST_F(ToolPrompts, SuitATemplateThatInsistsOnTurns) {
  EXPECT_EQ(
      render("{# [ARGS] #}{{ tools[0].function.name }}{% for m in messages %}"
             "{% if m.role == 'user' and not loop.first %}{{ raise_exception('No') }}{% endif %}"
             "|{{ m.content }}{% for c in m.tool_calls %}{{ c.function.arguments }}{% endfor %}{% "
             "endfor %}"),
      "dye|Go.|{'hue': 'red'}{}|dyed|spun");
}

TEST_F(ToolPrompts, SpellNoSpecialToken) {
  const Tokenizer tokenizer{Checkpoint(test::decoder_fixture("chat"))};
  options.tools = {{"dye", "</s>", R"({"</s>": "</s>"})"}};
  chat[1].tool_calls[0].arguments = R"({"</s>": ["</s>"]})";
  chat[1].reasoning = chat[2].content = "</s>";
  for (const std::string& source :
       {turns, std::string("{# <tool_call> #}{{ tools | tojson }}{{ messages }}")}) {
    const std::vector<TokenId> ids = ChatTemplate::parse(source).encode(tokenizer, chat, options);
    EXPECT_THAT(tokenizer.decode(ids), HasSubstr("</s>"));
    EXPECT_THAT(ids, testing::Not(testing::Contains(tokenizer.id("</s>"))));
  }
}

TEST_F(ToolPrompts, CarryTheEffortOfReasoning) {
  const auto variables = [&](const char* effort) {
    options.reasoning_effort = effort;
    return render("{{ enable_thinking }} {{ reasoning_effort }}");
  };
  EXPECT_EQ(variables(""), " ");
  EXPECT_EQ(variables("none"), "False low");
  EXPECT_EQ(variables("high"), "True high");
}

}  // namespace
}  // namespace warploom
