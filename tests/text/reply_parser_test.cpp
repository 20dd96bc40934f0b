#include "text/reply_parser.h"

#include <nlohmann/json.hpp>

#include "base/files.h"
#include "support/decoder.h"

namespace warploom::text {
namespace {

using Parts = std::vector<std::string>;

constexpr std::string_view harmony_prompt = "2 + 2?<|end|><|start|>assistant";

class Replies : public testing::Test {
 protected:
  static Tokenizer make_tokenizer() {
    nlohmann::json file =
        nlohmann::json::parse(read_text_file(test::decoder_fixture("chat") / "tokenizer.json"));
    nlohmann::json& added = file["added_tokens"];
    for (const std::string_view name :
         {"<|start|>", "<|channel|>", "<|message|>", "<|end|>", "<|constrain|>", "[TOOL_CALLS]",
          "[ARGS]", "<|tool_call>", "<tool_call|>", "<|\"|>", "</think>"}) {
      nlohmann::json token = added.back();
      token.update(
          {{"id", token["id"].get<int>() + 1}, {"content", name}, {"special", name != "</think>"}});
      added.push_back(token);
    }
    const test::TemporaryFolder folder;
    write_file(folder / "tokenizer.json", {file.dump()});
    return Tokenizer::read(folder / "tokenizer.json");
  }

  /// The reasoning, the answer, and then each call, from text in pieces of up to `piece` bytes.
  Parts read_in_pieces(const ReplyFormat& format, std::string_view reply, std::size_t piece) const {
    Parts parts(2);
    ReplyParser parser(
        tokenizer, format,
        {.answer = [&](std::string_view text) { parts[1] += text; },
         .reasoning = [&](std::string_view text) { parts[0] += text; },
         .hidden = [](std::string_view) {},
         .call = [&](const ToolCall& call) { parts.push_back(call.name + call.arguments); }});
    std::string text;
    for (const TokenId token : tokenizer.encode(reply, {.match_special = spells_specials})) {
      const bool is_special = tokenizer.is_special(token);
      if (!is_special) text += tokenizer.decode_bytes({&token, 1});
      if (is_special || text.size() >= piece) parser.add_text(std::exchange(text, {}));
      if (is_special) parser.add_special(tokenizer.token(token));
    }
    parser.add_text(text);
    parser.finish();
    return parts;
  }

  /// `sign` is what shows the format in a template.
  Parts read(std::string_view sign, std::string_view reply,
             std::string_view prompt = "Well?") const {
    const ChatTemplate layout = ChatTemplate::parse(
        "{# " + std::string(sign) + " #}{{ tools }}{% for m in messages %}{{ m }}{% endfor %}");
    const auto format = ReplyFormat::after_chat(
        tokenizer, tokenizer.encode(prompt, {.match_special = true}), layout, options);
    Parts whole = read_in_pieces(format, reply, reply.size());
    for (std::size_t piece = 1; piece < reply.size(); ++piece)
      EXPECT_EQ(read_in_pieces(format, reply, piece), whole) << "in pieces of " << piece;
    return whole;
  }

  const Tokenizer tokenizer = make_tokenizer();
  ChatOptions options{.tools = {{"f", "", R"({"properties": {"s": {"type": "string"},
      "n": {"type": "integer"}, "o": {"anyOf": [{"type": "string"}, {"type": "null"}]}}})"}}};
  bool spells_specials = true;
};

TEST_F(Replies, KeepReasoningApart) {
  EXPECT_EQ(read("", "\n<think>\nA <b>.\n</think>\n\nNo </think>. "),
            (Parts{"A <b>.", "No </think>. "}));
  EXPECT_EQ(read("", "So.</think>Yes", "Well?<think>\n"), (Parts{"So.", "Yes"}));
  EXPECT_EQ(read("", "<think>Cut sh</thi"), (Parts{"Cut sh</thi", ""}));
  EXPECT_EQ(read("", " Say <think>"), (Parts{"", " Say <think>"}));
  EXPECT_EQ(read("", "<thi"), (Parts{"", "<thi"}));
  EXPECT_EQ(read("", "<think>x", "<think>\n</think>\n\n"), (Parts{"", "<think>x"}));
}

TEST_F(Replies, HaveCallsAmongText) {
  EXPECT_EQ(
      read("<tool_call>",
           "First.\n<tool_call>\n{\"name\": \"f\", \"arguments\": {\"z\": 1, \"a\": "
           "\"}</tool_call>\n\"}}\n</tool_call>\n"
           "<tool_call>{\"arguments\": \"{\\\"n\\\": 2}\", \"name\": \"g\"}</tool_call> Done."),
      (Parts{"", "First. Done.", R"(f{"z":1,"a":"}</tool_call>\n"})", R"(g{"n":2})"}));
  EXPECT_EQ(read("[TOOL_CALLS]", R"([TOOL_CALLS] [{"name": "f", "id": "x"}, {"name": "g"}])"),
            (Parts{"", "", "f{}", "g{}"}));
  EXPECT_EQ(read("<|tool_call|>", R"(<tool_call>[{"arguments": {"n": 1}, "name": "f"}])"),
            (Parts{"", "", R"(f{"n":1})"}));
  EXPECT_EQ(read("[ARGS]", R"([TOOL_CALLS]f[CALL_ID]abc[ARGS]{"n": 1}[TOOL_CALLS]g[ARGS]{})"),
            (Parts{"", "", R"(f{"n":1})", "g{}"}));
  EXPECT_EQ(read("<｜tool▁call▁begin｜> ```json",
                 "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>f\n```json\n{"
                 "\"n\": 1}\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>"),
            (Parts{"", "", R"(f{"n":1})"}));
  EXPECT_EQ(read("<|tool_call>",
                 R"(<|tool_call>call:f{s:<|"|>a, "b": {c}<|"|>,l:[1,{k:True}]}<tool_call|>)"),
            (Parts{"", "", R"(f{"s":"a, \"b\": {c}","l":[1,{"k":true}]})"}));
}

TEST_F(Replies, TakeTheTypesOfTaggedArgumentsFromTheSchema) {
  const auto arguments = [&](const std::string& key, const std::string& value) {
    return read("<parameter=", "<tool_call>\n<function=f>\n<parameter=" + key + ">\n" + value +
                                   "\n</parameter>\n</function>\n</tool_call>")
        .back();
  };
  EXPECT_EQ(arguments("s", "12"), R"(f{"s":"12"})");
  EXPECT_EQ(arguments("s", "  x\n"), R"(f{"s":"  x\n"})");
  EXPECT_EQ(arguments("n", "12"), R"(f{"n":12})");
  EXPECT_EQ(arguments("o", "12"), R"(f{"o":"12"})");
  EXPECT_EQ(arguments("o", "None"), R"(f{"o":null})");
  EXPECT_EQ(arguments("other", "[1]"), R"(f{"other":[1]})");
}

TEST_F(Replies, LoseNothingThatIsNoCall) {
  for (const char* text : {"A <tool_call> tag. ", R"(<tool_call>{"name": "f", "arguments": {"n)",
                           R"(<tool_call>{"name": 1}</tool_call>)", "<tool_ca"}) {
    EXPECT_EQ(read("<tool_call>", text), (Parts{"", text}));
  }
  EXPECT_EQ(read("<tool_call>", R"(<tool_call>? <tool_call>{"name": "f"})"),
            (Parts{"", "<tool_call>?", "f{}"}));
  EXPECT_EQ(read("ipython", R"( {"name": "f", "parameters": {}})"), (Parts{"", "", "f{}"}));
  for (const char* text : {R"({"name": "Ada"})", R"(Write {"name": "f"})", R"({{"name": "f"})"})
    EXPECT_EQ(read("ipython", text), (Parts{"", text}));
  spells_specials = false;
  EXPECT_EQ(read("[ARGS]", "[TOOL_CALLS]f[ARGS]{}"), (Parts{"", "[TOOL_CALLS]f[ARGS]{}"}));
}

TEST_F(Replies, InHarmonyGoByTheirHeaders) {
  const std::string thought =
      "<|channel|>analysis<|message|>Así: final sum.<|end|><|start|>assistant";
  const auto parts = [&](const std::string& reply) {
    return read("<|channel|>", reply, harmony_prompt);
  };
  EXPECT_EQ(parts(thought + "<|channel|>final <|constrain|>json<|message|>4, by analysis."),
            (Parts{"Así: final sum.", "4, by analysis."}));
  EXPECT_EQ(parts(thought +
                  R"(<|channel|>commentary to=functions.f<|constrain|>json<|message|>{"n": 1})"),
            (Parts{"Así: final sum.", "", R"(f{"n":1})"}));
  EXPECT_EQ(parts(" to=functions.f<|channel|>commentary json<|message|>{}"),
            (Parts{"", "", "f{}"}));
  EXPECT_EQ(parts("<|channel|>analysis<|message|>Cut sh"), (Parts{"Cut sh", ""}));
  EXPECT_EQ(parts("Four."), (Parts{"", "Four."}));
  EXPECT_EQ(read("", "<|channel|>analysis<|message|> more"), (Parts{"", "analysis more"}));
}

}  // namespace
}  // namespace warploom::text
