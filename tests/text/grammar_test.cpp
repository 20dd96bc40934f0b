#include "text/grammar.h"

#include "support/decoder.h"
#include "warploom/checkpoint.h"

namespace warploom::text {
namespace {

using test::error_of;
using testing::AllOf;
using testing::HasSubstr;

class Grammars : public testing::Test {
 protected:
  /// Every token must be allowed in its turn, and the end token after the last.
  bool matches(GrammarKind kind, const std::string& source, const std::string& text) {
    GrammarMatcher matcher = compiler.matcher_for({kind, source});
    const auto allows = [&](TokenId token) {
      return (matcher.allowed()[token / 32] >> token % 32 & 1) != 0;
    };
    for (const TokenId token : tokenizer.encode(text)) {
      const bool is_allowed = allows(token);
      if (!is_allowed) return false;
      EXPECT_TRUE(matcher.take(token));
    }
    return allows(tokenizer.end_tokens().front());
  }

  bool fits(const std::string& schema, const std::string& text) {
    return matches(GrammarKind::json_schema, schema, text);
  }
  std::string error_for(GrammarKind kind, const std::string& source) {
    return error_of([&] { compiler.matcher_for({kind, source}); });
  }

  const Tokenizer tokenizer{Checkpoint(test::decoder_fixture("chat"))};
  GrammarCompiler compiler{tokenizer, tokenizer.size() + 40, tokenizer.end_tokens()};
};

TEST_F(Grammars, ARegularExpressionMatchesTheWholeText) {
  EXPECT_TRUE(matches(GrammarKind::regex, R"(\d+ (km|織))", "12 織"));
  EXPECT_FALSE(matches(GrammarKind::regex, R"(\d+ km)", "12 k"));
  EXPECT_FALSE(matches(GrammarKind::regex, R"(\d+ km)", "12 kms"));
}

TEST_F(Grammars, SpecialAndPaddingTokensAreNeverText) {
  GrammarMatcher matcher = compiler.matcher_for({GrammarKind::regex, ".{3,}"});
  const std::span<const std::uint32_t> bits = matcher.allowed();
  for (TokenId token = 0; token < tokenizer.size() + 40; ++token) {
    if (token < tokenizer.size() && !tokenizer.is_special(token)) continue;
    EXPECT_EQ(bits[token / 32] >> token % 32 & 1, 0) << token;
  }
}

TEST_F(Grammars, ASchemaWithoutPropertiesOrItemsAllowsAny) {
  EXPECT_TRUE(fits(R"({"type": "object"})", R"({"a": [1, {"b": null}]})"));
  EXPECT_TRUE(fits(R"({"type": "array"})", R"([1, "a"])"));
  EXPECT_FALSE(fits(R"({"type": "object"})", "[]"));
}

TEST_F(Grammars, KeywordsThatAGrammarWouldPassOverAreEnforcedOrRefused) {
  EXPECT_FALSE(fits(R"({"type": "object", "required": ["a"]})", "{}"));
  EXPECT_TRUE(fits(R"({"type": "object", "required": ["a"]})", R"({"a": 1})"));
  const std::string either = R"({"type": "integer", "anyOf": [{"maximum": 3}, {"minimum": 90}]})";
  EXPECT_TRUE(fits(either, "95"));
  EXPECT_FALSE(fits(either, "50"));
  EXPECT_FALSE(fits(either, "true"));
  EXPECT_TRUE(fits(R"({"properties": {"not": {"const": 1}}})", R"({"not": 1})"));

  const auto error = [&](const std::string& schema) {
    return error_for(GrammarKind::json_schema, schema);
  };
  EXPECT_THAT(error(R"({"properties": {"a": {"not": {}}}})"),
              AllOf(HasSubstr("'not'"), HasSubstr("#/properties/a")));
  EXPECT_THAT(error(R"({"type": "array", "uniqueItems": true})"), HasSubstr("uniqueItems"));
  for (int again = 0; again < 2; ++again) {
    EXPECT_THAT(error(R"({"type": "number", "multipleOf": 0.5})"), HasSubstr("multipleOf"));
  }
}

TEST_F(Grammars, ASchemaAllowsNothingThatAValidatorRefuses) {
  for (const auto& [schema, right, wrong] : std::vector<std::array<std::string, 3>>{
           {R"({"type": "string", "maxLength": 9})", R"("a b")", "\"a\tb\""},
           {R"({"minimum": 5, "maximum": 6})", "5.5", "9"},
           {R"({"type": "number", "minimum": 1e-8, "maximum": 1})", "0.5", "0"},
           {R"({"type": "string", "enum": ["a", 1]})", R"("a")", "1"},
           {R"({"type": "integer"})", "-123456789012", "12345678901234567890"},
           {R"({"format": "date"})", R"("2024-02-29")", R"("2023-02-29")"},
           {R"({"format": "date-time"})", R"("2000-02-29T23:00:01.5Z")",
            R"("0000-01-01T00:00:00Z")"},
           {R"({"pattern": "^[^\"]{3}$"})", R"("a b")", R"("a\b")"},
           {R"({"$ref": "#/parts/a", "parts": {"a": {"maxLength": 1}}})", R"("a")", R"("ab")"},
           {R"({"oneOf": [{"type": "integer", "minimum": 0}, {"type": "null"}]})", "null", "-1"},
           {R"({"oneOf": [{"$ref": "#/$defs/a"}, {"$ref": "#/$defs/b"}], "$defs": {
                "a": {"type": "object", "properties": {"is": {"const": 1}}, "required": ["is"]},
                "b": {"type": "object", "properties": {"is": {"const": 2}}, "required": ["is"]}}})",
            R"({"is": 2})", R"({"is": 3})"}}) {
    EXPECT_TRUE(fits(schema, right)) << schema;
    EXPECT_FALSE(fits(schema, wrong)) << schema;
  }
}

TEST_F(Grammars, SchemasAreTakenAsZodAndPydanticWriteThem) {
  const std::string email =
      R"({"format": "email", "pattern": "^(?!\\.)(?!.*\\.\\.)([A-Za-z0-9_'+\\-\\.]*)[A-Za-z0-9_+-])"
      R"(@([A-Za-z0-9][A-Za-z0-9\\-]*\\.)+[A-Za-z]{2,}$"})";
  const std::string url = R"({"format": "uri", "minLength": 1, "maxLength": 2083})";
  for (const auto& [schema, right, wrong] : std::vector<std::array<std::string, 3>>{
           {email, R"("a.o'b+c@d-e.org")", R"("a..b@c.org")"},
           {email, R"("a@b.org")", R"("é@b.org")"},
           {url, R"("https://a.b.org:80/c_d?e=f")", R"("a b")"},
           {R"({"format": "uuid", "pattern": "^0{8}(-0{4}){3}-0{12}$"})",
            R"("00000000-0000-0000-0000-000000000000")",
            R"("10000000-0000-0000-0000-000000000000")"},
           {R"({"format": "time"})", R"("23:00:01.5Z")", R"("23:00:01.0000000000Z")"},
           {R"({"anyOf": [{"not": {}}, {"type": "string"}]})", R"("a")", "1"}}) {
    EXPECT_TRUE(fits(schema, right)) << schema;
    EXPECT_FALSE(fits(schema, wrong)) << schema;
  }
  EXPECT_THAT(error_for(GrammarKind::json_schema, R"({"format": "uri", "maxLength": 20})"),
              HasSubstr("maxLength"));
}

TEST_F(Grammars, WhatCannotBeEnforcedIsRefusedWithItsPlace) {
  for (const std::string schema :
       {R"({"pattern": "^C:\\\\[a-z]$"})", R"({"pattern": "^a\"b$"})", R"({"pattern": "^é.$"})",
        R"({"pattern": "^a+$", "maxLength": 2})", R"({"minimum": 1e-8, "maximum": 2e-8})",
        R"({"enum": [1, 100], "maximum": 10})", R"({"const": 12345678901234567890})",
        R"({"patternProperties": {"^x$": {}}, "required": ["x"]})",
        R"({"patternProperties": {"^[ab]$": {}}, "minProperties": 2})",
        R"({"oneOf": [{"type": "integer"}, {"type": "number"}]})", R"({"allOf": [{}, {}]})",
        R"({"type": "string", "$ref": "#"})", R"({"properties": []})"}) {
    EXPECT_THAT(error_for(GrammarKind::json_schema, R"({"$ref": "#/x", "x": )" + schema + "}"),
                HasSubstr("at #/x"))
        << schema;
  }
}

TEST_F(Grammars, MalformedSourcesAreNamed) {
  EXPECT_THAT(error_for(GrammarKind::json_schema, "{\n\"type\": }"),
              AllOf(HasSubstr("JSON schema"), HasSubstr("line 2")));
  EXPECT_THAT(error_for(GrammarKind::json_schema, R"({"type": "text"})"), HasSubstr("text"));
  EXPECT_THAT(error_for(GrammarKind::json_schema, std::string(100000, '[')), HasSubstr("deep"));
  EXPECT_THAT(error_for(GrammarKind::regex, "(a"), HasSubstr("regular expression"));
  EXPECT_THAT(error_for(GrammarKind::gbnf, "root ::= missing"), HasSubstr("missing"));
}

}  // namespace
}  // namespace warploom::text
