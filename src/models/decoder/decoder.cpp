#include "warploom/decoder.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <utility>

#include "base/fail.h"
#include "base/parse.h"
#include "generate/grammar_rule.h"
#include "models/common/long_text.h"
#include "models/decoder/generation.h"
#include "models/decoder/gguf.h"
#include "models/decoder/rope.h"
#include "models/decoder/token_loop.h"
#include "models/decoder/vision/chat_images.h"
#include "text/reply_grammar.h"

namespace warploom {
namespace {

DecoderNetwork open_network(const Checkpoint& checkpoint, DecoderConfig config) {
  return {std::move(config), decoder::open_decoder_source(checkpoint).weights};
}

void check_tokens(std::span<const TokenId> tokens, std::string_view what, const DecoderConfig& c) {
  for (const TokenId token : tokens) {
    if (token >= 0 && token < c.vocabulary) continue;
    reject("{} has the token {}, and the model knows only 0 to {}", what, token, c.vocabulary - 1);
  }
}

std::optional<DecoderNetwork> open_draft(const std::optional<Checkpoint>& draft,
                                         const Tokenizer& wanted) {
  if (!draft) return std::nullopt;
  decoder::check_decoder_kind(*draft);
  // A family's models may differ in their last few, special tokens. A wrong guess does no harm.
  const Tokenizer own(*draft);
  const std::string sample = "A loom weaves 12,345 threads.\n\tdef f(x): return x  # ¿Qué? 織機";
  if (own.encode(sample) != wanted.encode(sample)) {
    reject("{} cannot be the draft model, since its tokenizer is not that of the main model",
           draft->name());
  }
  return open_network(*draft, DecoderConfig(decoder::read_decoder_config(*draft)));
}

/// Some templates for images drop a content that is not a list of parts, or fail on it.
bool shows_content(const ChatTemplate& chat_template, bool in_parts) {
  const std::vector<ChatMessage> chat{{"user", "Warp and weft"}};
  try {
    return chat_template.render(chat, {.content_in_parts = in_parts}).find(chat[0].content) !=
           std::string::npos;
  } catch (const Error&) {
    return false;
  }
}

std::vector<Image> pictures_of(std::span<const ChatMessage> messages) {
  std::vector<Image> pictures;
  for (const ChatMessage& message : messages) {
    std::ranges::transform(message.images, std::back_inserter(pictures), &ChatImage::image);
  }
  return pictures;
}

}  // namespace

struct Decoder::State {
  // In this order, a wrong model is refused before its weights are fetched.
  State(const Checkpoint& checkpoint, const Device& device, const DecoderOptions& options)
      : checkpoint(checkpoint),
        tokenizer(checkpoint),
        file(decoder::read_decoder_config(checkpoint)),
        config(decoder::for_context(DecoderConfig(file), options.context)),
        defaults(checkpoint, file, tokenizer),
        model([&] {
          const std::optional<DecoderNetwork> draft =
              open_draft(options.token_loop.draft, tokenizer);
          return decoder::open_language_model(open_network(checkpoint, config), device, options,
                                              draft ? &*draft : nullptr);
        }()),
        engine(*model, options.reproducible),
        images(checkpoint, config, tokenizer, device, options) {}

  /// Parsed on first use, so that a template that is refused does not stand in the way of raw text.
  const std::optional<ChatTemplate>& chat_template() {
    const std::scoped_lock lock(mutex);
    if (has_looked) return found_template;
    found_template = ChatTemplate::find(checkpoint);
    needs_parts = found_template && !shows_content(*found_template, false) &&
                  shows_content(*found_template, true);
    has_looked = true;
    return found_template;
  }

  std::int64_t limit() const { return model->runner().layout().context; }

  [[noreturn]] void refuse_prompt(const std::string& size) const {
    const std::int64_t longest =
        decoder::longest_context(decoder::for_context(config, config.positions));
    throw ContextFull(fmt::format(
        "the context is full: it holds {} tokens, and the prompt alone has {}; {}", limit(), size,
        limit() < longest
            ? fmt::format("shorten it, or raise the context to as much as {}", longest)
            : "shorten it, since the model was made for no more"));
  }

  void refuse_if_far_too_long(std::string_view text) const {
    if (ample_start(tokenizer, text, limit()).size() == text.size()) return;
    refuse_prompt(fmt::format("far more, in {} bytes", text.size()));
  }

  /// Null if the reply is free.
  std::shared_ptr<generate::LogitRule> constraint_of(const GenerateOptions& options,
                                                     const text::ReplyFormat& format) {
    using enum text::GrammarKind;
    std::optional<text::GrammarSource> answer;
    for (const auto& [kind, source] : {std::pair(json_schema, &options.json_schema),
                                       {regex, &options.regex},
                                       {gbnf, &options.grammar}}) {
      if (!*source) continue;
      if (answer)
        reject("a reply can follow only one of a JSON schema, a regular expression and a grammar");
      answer = {kind, **source};
    }
    std::optional<text::GrammarMatcher> matcher = text::reply_matcher(
        std::bind_front(&State::grammar_compiler, this), tokenizer, format, answer);
    return matcher ? std::make_shared<generate::GrammarRule>(*std::move(matcher)) : nullptr;
  }

  /// `pictures` are those that ChatImages::spell has made room for.
  Generation reply_to(std::vector<TokenId> prompt, std::span<const Image> pictures,
                      const text::ReplyFormat& format, const GenerateOptions& options) {
    if (prompt.empty()) reject("the prompt is empty, and the model needs a token to continue from");
    check_tokens(prompt, "the prompt", config);
    check_tokens(options.stop_token_ids, "stop_token_ids", config);
    for (const auto& [token, bias] : options.logit_bias)
      check_tokens({&token, 1}, "logit_bias", config);
    std::shared_ptr<generate::LogitRule> constraint = constraint_of(options, format);
    if (std::ssize(prompt) >= limit()) refuse_prompt(std::to_string(prompt.size()));
    auto inserts = images.inserts_for(prompt, pictures, options.cancelled);
    if (!inserts) return {.prompt_tokens = std::move(prompt), .finish = FinishReason::cancelled};
    return decoder::generate_reply(engine, limit(), tokenizer, defaults, std::move(prompt),
                                   std::move(*inserts), format, options, std::move(constraint));
  }

  text::GrammarCompiler& grammar_compiler() {
    const std::scoped_lock lock(mutex);
    if (!grammars) grammars.emplace(tokenizer, config.vocabulary, defaults.end_tokens_for({}));
    return *grammars;
  }

  Checkpoint checkpoint;
  Tokenizer tokenizer;
  Config file;
  DecoderConfig config;
  decoder::Defaults defaults;
  std::unique_ptr<generate::LanguageModel> model;
  generate::Engine engine;
  decoder::ChatImages images;
  std::mutex mutex;
  bool has_looked = false, needs_parts = false;
  std::optional<ChatTemplate> found_template;  ///< Written once, and then read without the mutex.
  std::optional<text::GrammarCompiler> grammars;  ///< Likewise.
};

std::string_view to_string(FinishReason reason) {
  constexpr auto names = std::to_array<std::string_view>(
      {"end_token", "stop_string", "max_tokens", "context_full", "cancelled", "tool_calls"});
  return names.at(static_cast<std::size_t>(reason));
}

Decoder::Decoder(const Checkpoint& checkpoint, const Device& device,
                 const DecoderOptions& options) {
  decoder::check_decoder_kind(checkpoint);
  state_ = std::make_shared<State>(checkpoint, device, options);
  if (options.context > state_->config.positions) {
    options.reporter.warn(
        fmt::format("the context of {} tokens is longer than the {} that the model was made for",
                    options.context, state_->config.positions));
  }
}

std::vector<TokenId> Decoder::encode_chat(std::span<const ChatMessage> messages,
                                          const ChatOptions& layout) const {
  const std::optional<ChatTemplate>& chat_template = state_->chat_template();
  if (!chat_template) {
    reject("{} has no chat template, so it can only continue a text", state_->checkpoint.name());
  }
  ChatOptions form = layout;
  form.content_in_parts |= state_->needs_parts;
  state_->images.spell(pictures_of(messages), form);
  std::size_t bytes = 0;
  for (const ChatMessage& message : messages) bytes += message.content.size();
  // Few chats that fit have more bytes for each token, and those that do only take longer.
  if (std::cmp_greater(bytes, 8 * state_->limit())) {
    // A template may drop the reasoning of earlier replies, so those count only as it renders them.
    std::string asked;
    for (const ChatMessage& message : messages) {
      if (message.role != "assistant") asked += trim(message.content);
    }
    state_->refuse_if_far_too_long(asked);
    state_->refuse_if_far_too_long(chat_template->render(messages, form));
  }
  return chat_template->encode(tokenizer(), messages, form);
}

Generation Decoder::chat(std::span<const ChatMessage> messages, const GenerateOptions& options,
                         const ChatOptions& layout) const {
  std::vector<TokenId> prompt = encode_chat(messages, layout);
  const auto format =
      text::ReplyFormat::after_chat(tokenizer(), prompt, state_->chat_template().value(), layout);
  return state_->reply_to(std::move(prompt), pictures_of(messages), format, options);
}

Generation Decoder::complete(std::string_view text, const GenerateOptions& options) const {
  std::vector<TokenId> prompt = encode(text, {.match_special = true, .add_special = true});
  if (const auto begin = tokenizer().begin_token(); begin && prompt.empty()) prompt = {*begin};
  return generate(std::move(prompt), options);
}

Generation Decoder::generate(std::vector<TokenId> prompt, const GenerateOptions& options) const {
  const auto format = text::ReplyFormat::after_text(tokenizer(), prompt);
  return state_->reply_to(std::move(prompt), {}, format, options);
}

std::vector<TokenId> Decoder::encode(std::string_view text, const EncodeOptions& options) const {
  state_->refuse_if_far_too_long(text);
  return tokenizer().encode(text, options);
}

const Tokenizer& Decoder::tokenizer() const { return state_->tokenizer; }

bool Decoder::has_chat_template() const { return state_->chat_template().has_value(); }

GeneratorLoad Decoder::load() const { return state_->engine.load(); }

}  // namespace warploom
