#include "warploom/chat.h"

#include "support/support.h"
#include "warploom/checkpoint.h"

namespace warploom::test {
namespace {

using testing::HasSubstr;

std::string render(std::string_view source, const ChatOptions& options = {}) {
  const std::vector<ChatMessage> chat{
      {"system", " Be brief. "}, {"user", "Hi"}, {"assistant", "<t>hm</t>\nCafé"}};
  return ChatTemplate::parse(source, {{"bos_token", "<s>"}}).render(chat, options);
}

std::string error_in(const std::string& source) {
  return error_of([&] { render(source); });
}

TEST(ChatTemplate, LaysOutAChat) {
  constexpr std::string_view source = R"({{ bos_token }}
{%- for m in messages if m.role != 'system' %}
  {% if m.tool_calls %}{{ m.tool_calls | dictsort }}{% endif %}
[{{ loop.index }}/{{ loop.length }} {{ m['role'] | upper }}] {{ m.content.split('</t>')[-1].lstrip('\n') }}
{% endfor %}
{# The prompt. #}
{% if add_generation_prompt %}>{{ ' quick' if think is false }}{% endif %}
)";
  const std::string turns = "<s>[1/2 USER] Hi\n[2/2 ASSISTANT] Café\n";
  EXPECT_EQ(render(source), turns + ">");
  EXPECT_EQ(render(source, {.flags = {{"think", false}}}), turns + "> quick");
  EXPECT_EQ(render(source, {.add_generation_prompt = false}), turns);
}

TEST(ChatTemplate, ComputesAsJinjaDoes) {
  const std::vector<std::pair<const char*, const char*>> cases{
      {"{{ 1 + 2 * 3 }} {{ -7 // 2 }} {{ -7 % 3 }} {{ 1 ~ none ~ (2 >= 3) }}", "7 -4 2 1NoneFalse"},
      {"{{ '' or 'b' }} {{ not 1 == 2 and 'a' not in ['b'] }} {{ 'ab' * 2 }}", "b True abab"},
      {"{{ 'héllo'[1:-1] }} {{ 'héllo'[::-2] }} {{ 'héllo' | length }}", "éll olh 5"},
      {"{{ 'a' + messages[0].content | trim + 'b' }}", "aBe brief.b"},
      {"{{ messages[1:] | map(attribute='role') | join(',') }}", "user,assistant"},
      {"{{ messages | selectattr('role', 'equalto', 'user') | list | tojson }}",
       R"([{"role": "user", "content": "Hi"}])"},
      {"{{ {'a': {'b': ['\\n', none]}} | tojson(indent=1) }}",
       "{\n \"a\": {\n  \"b\": [\n   \"\\n\",\n   null\n  ]\n }\n}"},
      {"{% set n = namespace(x=0) %}{% set y = 0 %}{% for i in range(9) %}"
       "{% if i is odd %}{% continue %}{% elif i > 4 %}{% break %}{% endif %}"
       "{% set n.x = n.x + i %}{% set y = i %}{% endfor %}{{ n.x }} {{ y }}",
       "6 0"},
      {"{% for k, v in messages[1].items() %}{{ k }}={{ v }};{% endfor %}",
       "role=user;content=Hi;"},
      {"{% for x in missing %}a{% else %}b{% endfor %}{{ missing | default('c') }}", "bc"},
      {"{% set x %}a{{ 1 }}{% endset %}{{ x.startswith(('b', 'a')) }}", "True"},
      {"a \n {{- 'b' -}} \n c\n  {%+ if tools is none +%}\n{% endif %}\r\nd", "abc\n  \nd"},
      {"{{ strftime_now is defined and strftime_now('%Y') | length }}", "4"},
  };
  for (const auto& [source, expected] : cases) EXPECT_EQ(render(source), expected) << source;
}

TEST(ChatTemplate, GivesWhatTransformersGives) {
  const std::vector<Config> cases =
      Config::read(source_path("tests/fixtures/tokenizer/templates.json")).objects("cases");
  ASSERT_GT(cases.size(), 50);
  for (const Config& example : cases) {
    const std::string source = example.string("source");
    std::string text;
    const std::string error = error_of([&] { text = render(source); });
    EXPECT_EQ(error == "no error", example.contains("text")) << source << ": " << error;
    EXPECT_EQ(text, example.string("text", "")) << source;
  }
}

TEST(ChatTemplate, AMessageStaysTextThroughEveryOperation) {
  const Tokenizer tokenizer(Checkpoint(source_path("tests/fixtures/decoder/chat")));
  const std::vector<ChatMessage> chat{{"user", "<turn>"}};
  for (const char* use :
       {"'{}'.format(c)", "c.format()", "'%s' % c", "c % ()", "[c]", "{c: 1}", "{c: 1} | tojson",
        "{c: 1} | first", "dict(**{c: 1}) | first", "c.split() | join", "c.title().lower()",
        "c | indent", "c | safe", "c.partition('u') | join", "c.center(20)", "c[::-1][::-1]"}) {
    const auto layout = ChatTemplate::parse(std::string("{% set c = messages[0].content %}{{ ") +
                                            use + " }}<turn>");
    EXPECT_THAT(layout.render(chat), testing::ContainsRegex("turn.*turn")) << use;
    EXPECT_EQ(std::ranges::count(layout.encode(tokenizer, chat), tokenizer.id("<turn>")), 1) << use;
  }
}

TEST(ChatTemplate, ExpandsMacros) {
  const std::string show =
      "{% set top = 't' %}{% macro show(a, b=a ~ '!') %}"
      "{% set top = top ~ 1 %} {{ a }}{{ b }}{{ top }}{{ m }} {% endmacro %}";
  EXPECT_EQ(render(show + "{% for m in [1] %}{{ show(m) | trim }}{{ show(b=2, a=3) }}{{ m }}"
                          "{% endfor %}{{ top }}"),
            "11!t1 32t1 1t");
  const std::string count = "{% macro f(n) %}{{ f(n - 1) if n }}{{ n }}{% endmacro %}";
  EXPECT_EQ(render(count + "{{ f(3) }} {{ f is defined }}"), "0123 True");
  EXPECT_THAT(error_in(count + "{{ f(-1) }}"), HasSubstr("too deeply"));
  EXPECT_THAT(error_in(count + "{{ f(1, 2) }}"), HasSubstr("at most 1"));
  EXPECT_THAT(error_in(count + "{{ f(1, n=2) }}"), HasSubstr("argument \"n\""));
}

TEST(ChatTemplate, NamesWhatItRefuses) {
  EXPECT_THAT(error_in("\n{{ raise_exception('No ' + 'way') }}"),
              HasSubstr("line 2: the template rejects this chat: No way"));
  EXPECT_THAT(error_in("{% include 'x' %}"), HasSubstr("statement \"include\""));
  EXPECT_THAT(error_in("{{ 'a' | wordwrap }}"), HasSubstr("filter \"wordwrap\""));
  EXPECT_THAT(error_in("{{ 'a'.encode() }}"), HasSubstr("method \"encode\""));
  EXPECT_THAT(error_in("{{ [].append(1) }}"), HasSubstr("sandbox"));
  EXPECT_THAT(error_in("{{ 1 is prime }}"), HasSubstr("test \"prime\""));
  EXPECT_THAT(error_in("{{ missing.role }}"), HasSubstr("undefined \"missing\""));
  EXPECT_THAT(error_in("{% if true %}"), HasSubstr("expected \"endif\""));
  EXPECT_THAT(error_in("{{ 'a }}"), HasSubstr("string is not closed"));
}

TEST(ChatTemplate, AChatOfMegabytesIsWithinTheLimits) {
  const std::vector<ChatMessage> chat(2000, {"user", std::string(2000, 'a')});
  const auto layout = ChatTemplate::parse(
      "{% for m in messages %}{% if loop.index0 < messages | length and '</t>' not in m.content %}"
      "{{ '<' + m.role + '>' + m.content.split('</t>')[-1].lstrip('\\n') | trim + '</' + '>' }}"
      "{% endif %}{% endfor %}");
  EXPECT_EQ(layout.render(chat).size(), 2000 * 2009);
}

TEST(ChatTemplate, LimitsNestingSizeAndWork) {
  EXPECT_THAT(error_in("{{ " + std::string(1000, '(') + " }}"), HasSubstr("nesting this deep"));
  const std::string start = "{% set n = namespace(x='a') %}{% for i in range(999) %}";
  EXPECT_THAT(error_in(start + "{% set n.x = n.x + n.x %}{% endfor %}"), HasSubstr("32 MiB"));
  EXPECT_THAT(error_in(start + "{% set n.x = [n.x] %}{% endfor %}"), HasSubstr("levels deep"));
  EXPECT_THAT(error_in(start + "{% for j in range(99999) %}{% endfor %}{% endfor %}"),
              HasSubstr("too many steps"));
}

}  // namespace
}  // namespace warploom::test
