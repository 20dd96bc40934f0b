#include "warploom/text_generator.h"

#include "capi/call.h"
#include "capi/image.h"

using namespace warploom;
using namespace warploom::capi;

struct warploom_decoder {
  std::shared_ptr<TextGenerator> model;
};

namespace {

std::vector<std::string_view> sampling_keys() {
  return {"max_tokens",
          "temperature",
          "top_k",
          "top_p",
          "min_p",
          "repetition_penalty",
          "seed",
          "stop",
          "stop_token_ids",
          "min_tokens",
          "presence_penalty",
          "frequency_penalty",
          "json_schema",
          "regex",
          "grammar"};
}

GenerateOptions generate_options(const Call& call) {
  GenerateOptions options{.on_text = [&call](std::string_view text) { call.emit(text); }};
  options.cancelled = [&call, steps = 0]() mutable {
    call.report({.task = "generating", .done = static_cast<double>(steps++)});
    return false;
  };
  call.read("max_tokens", options.max_tokens);
  call.read("temperature", options.temperature);
  call.read("top_k", options.top_k);
  call.read("top_p", options.top_p);
  call.read("repetition_penalty", options.repetition_penalty);
  call.read("min_p", options.min_p);
  call.read("min_tokens", options.min_tokens);
  call.read_seed(options.seed);
  call.read("stop_token_ids", options.stop_token_ids);
  call.read("stop", options.stop);
  call.read("presence_penalty", options.presence_penalty);
  call.read("frequency_penalty", options.frequency_penalty);
  call.read("json_schema", options.json_schema);
  call.read("regex", options.regex);
  call.read("grammar", options.grammar);
  return options;
}

warploom_generation* export_generation(Generation made) {
  Arena arena;
  const Generation& kept = arena.keep(std::move(made));
  const std::string& finish = arena.keep(std::string(to_string(kept.finish)));
  return arena.release<warploom_generation>(kept.text.c_str(), kept.text.size(), finish.c_str(),
                                            kept.prompt_tokens.size(), kept.tokens.size(),
                                            kept.tokens.data(), kept.seed);
}

}  // namespace

warploom_status warploom_decoder_open(const char* model, const warploom_device* device,
                                      const warploom_options* options, warploom_decoder** decoder) {
  return produce(decoder, [&] {
    const Call call(options, {"precision", "quantize", "context", "batch", "reproducible", "draft",
                              "cache_memory", "quantize_cache", "mmproj"});
    ModelOptions settings{.precision = call.precision(), .reporter = call.reporter()};
    call.read("context", settings.context);
    call.read("batch", settings.batch);
    call.read("reproducible", settings.reproducible);
    call.read("cache_memory", settings.token_loop.cache_memory);
    call.read("quantize_cache", settings.token_loop.quantize_cache);
    const auto draft = call.get<std::string>("draft", "ngram");
    settings.token_loop.speculate = draft != "none";
    if (draft != "none" && draft != "ngram")
      settings.token_loop.draft = call.checkpoint(draft.c_str(), {});
    if (const auto mmproj = call.get<std::string>("mmproj", ""); !mmproj.empty())
      settings.mmproj = call.checkpoint(mmproj.c_str(), {});
    return Arena().release<warploom_decoder>(
        open_text_generator(call.checkpoint(model, default_model(Task::generate)),
                            required(device, "device").device, settings));
  });
}

warploom_status warploom_decoder_complete(const warploom_decoder* decoder, const char* text,
                                          const warploom_options* options,
                                          warploom_generation** generation) {
  return produce(generation, [&] {
    const Call call(options, sampling_keys());
    const TextGenerator& model = *required(decoder, "decoder").model;
    return export_generation(model.complete(required_text(text, "text"), generate_options(call)));
  });
}

warploom_status warploom_decoder_chat(const warploom_decoder* decoder,
                                      const warploom_message* messages, size_t count,
                                      const warploom_options* options,
                                      warploom_generation** generation) {
  return warploom_decoder_chat_with_images(decoder, messages, count, nullptr, nullptr, 0, options,
                                           generation);
}

warploom_status warploom_decoder_chat_with_images(const warploom_decoder* decoder,
                                                  const warploom_message* messages, size_t count,
                                                  const warploom_image* images,
                                                  const size_t* owners, size_t image_count,
                                                  const warploom_options* options,
                                                  warploom_generation** generation) {
  return produce(generation, [&] {
    std::vector<std::string_view> keys = sampling_keys();
    keys.emplace_back("thinking");
    const Call call(options, keys);
    const TextGenerator& model = *required(decoder, "decoder").model;
    std::vector<ChatMessage> chat;
    for (const warploom_message& each : required_list(messages, count, "messages")) {
      const std::string role = required_text(each.role, "role");
      const bool is_silent = role == "assistant" && each.content == nullptr;
      chat.push_back({role, is_silent ? "" : required_text(each.content, "content")});
    }
    const auto given = required_list(images, image_count, "images");
    for (std::size_t i = 0;
         const std::size_t owner : required_list(owners, image_count, "owners")) {
      if (owner >= count) reject("image {} is for message {}, and there are {}", i, owner, count);
      chat[owner].images.push_back({import_image(given[i++])});
    }
    ChatOptions layout;
    if (call.has("thinking")) call.read("thinking", layout.flags["enable_thinking"]);
    return export_generation(model.chat(chat, generate_options(call), layout));
  });
}
