// How tools, calls and results reach a prompt, whatever a template knows of them.

#include "support/decoder.h"
#include "warploom/chat.h"
#include "warploom/checkpoint.h"
#include "warploom/error.h"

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

TEST_F(ToolPrompts, GiveALateSystemMessageToTheUserIfTheTemplateWouldRefuseOrDropIt) {
  options = {};
  chat = {{"system", "A"}, {"user", "B"}, {"system", "C"}, {"assistant", "D"}, {"system", "E"}};
  EXPECT_EQ(render(turns), "[system: A][user: B][system: C][assistant: D][system: E]");
  for (const std::string objection : {"{{ raise_exception('No') }}", "{% continue %}"}) {
    EXPECT_EQ(render("{% for m in messages %}{% if m.role == 'system' and not loop.first %}" +
                     objection + "{% endif %}[{{ m.role }}: {{ m.content }}]{% endfor %}"),
              "[system: A][user: B\n\nC][assistant: D][user: E]");
  }
}

TEST_F(ToolPrompts, BeginWithTheUserIfTheTemplateTakesNoSystemMessage) {
  options = {};
  chat = {{"system", "A"}, {"user", "B"}};
  EXPECT_EQ(render("{% for m in messages if (m.role == 'user') != (messages.index(m) is even) %}"
                   "{{ raise_exception('No') }}{% endfor %}" +
                   turns),
            "[user: A\n\nB]");
}

TEST_F(ToolPrompts, AlternateForATemplateThatCountsTurnsAsMistralsDo) {
  const std::string source =
      "{# [ARGS] #}{{ tools[0].function.name if tools }}"
      "{% for m in messages if m.role != 'tool' and not m.tool_calls %}"
      "{% if (m.role == 'user') != (loop.index is odd) %}{{ raise_exception('No') }}{% endif %}"
      "{% endfor %}{% for m in messages %}|{{ m.content }}"
      "{% for c in m.tool_calls %}{{ c.function.arguments }}{% endfor %}{% endfor %}";
  chat.insert(chat.begin(), {"user", "Here."});
  chat.push_back({"user", "And?"});
  EXPECT_EQ(render(source), "dye|Here.\n\nGo.|{'hue': 'red'}{}|dyed|spun\n\nAnd?");
  options = {};
  chat = {{"assistant", "Hello."}, {"user", "A"}, {"assistant", ""}, {"user", "B"}};
  EXPECT_EQ(render(source), "||Hello.|A\n\nB");
  EXPECT_EQ(render(turns), "[assistant: Hello.][user: A][assistant: ][user: B]");
}

TEST_F(ToolPrompts, HaveTheImagesOfResultsInTheUsersNextMessage) {
  chat[2].images = {{Image(1, 1), 2}};
  chat.push_back({"user", "And?"});
  EXPECT_THAT(render("{# <tool_call> #}{{ tools }}{% for m in messages %}{{ m.tool_calls }}"
                     "[{{ m.role }}: {{ m.content }}]{% endfor %}"),
              EndsWith("[tool: dyed][tool: spun][user: [{'type': 'image'}, "
                       "{'type': 'text', 'text': 'And?'}]]"));
}

TEST_F(ToolPrompts, EndWithinAReplyThatIsContinued) {
  options = {.continue_final_message = true};
  const std::string source =
      "{% for m in messages %}[{{ m.role }}: {{ m.content | trim }}]{% endfor %}"
      "{{ '[assistant: ' if add_generation_prompt }}";
  EXPECT_THAT([&] { render(source); }, testing::ThrowsMessage<Error>(HasSubstr("the assistant's")));
  chat = {{"user", "Count."}, {"assistant", "1, "}};
  EXPECT_EQ(render(source), "[user: Count.][assistant: 1, ");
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
