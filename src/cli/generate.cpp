#include <unistd.h>

#include <iostream>
#include <iterator>
#include <utility>

#include "base/fail.h"
#include "cli/commands.h"
#include "cli/interrupt.h"
#include "cli/json_text.h"
#include "cli/prompt_text.h"
#include "warploom/decoder.h"

namespace warploom::cli {
namespace {

struct GenerateArguments {
  std::optional<std::string> prompt;
  std::optional<std::string> system;
  bool raw = false;
  bool thinking = true;
  std::int64_t context = 0;
  std::string format = "text";
  GenerateOptions options;
};

/// A model, and how its replies are made and shown.
class Speaker {
 public:
  Speaker(Decoder decoder, const GenerateArguments& arguments, std::uint64_t seed, Console& console)
      : decoder_(std::move(decoder)), options_(arguments.options), console_(console) {
    options_.seed = seed;
    options_.cancelled = [] { return Interrupt::pressed().load(); };
    if (arguments.format == "text") {
      options_.on_text = [&console](std::string_view text) { console.result(text); };
    }
    if (!arguments.thinking) layout_.flags["enable_thinking"] = false;
    if (arguments.system) messages_.push_back({"system", *arguments.system});
    opening_ = messages_.size();
  }

  void complete(std::string_view text) { finish(decoder_.complete(text, options_)); }

  /// Only --raw asks for the spellings of special tokens to count.
  void complete_as_text(std::string_view text) {
    if (text.empty()) return complete(text);
    finish(decoder_.generate(decoder_.tokenizer().encode(text, {.add_special = true}), options_));
  }

  /// A turn that fails leaves the conversation as it was.
  void answer(std::string text) {
    std::vector<ChatMessage> messages = messages_;
    messages.push_back({"user", std::move(text)});
    const Generation reply = decoder_.chat(messages, options_, layout_);
    finish(reply);
    messages.push_back({"assistant", reply.text});
    messages_ = std::move(messages);
    ++options_.seed;
  }

  void forget() { messages_.resize(opening_); }

 private:
  void finish(const Generation& result) {
    const Json reply{{"text", result.text},
                     {"prompt_tokens", result.prompt_tokens},
                     {"tokens", result.tokens},
                     {"reused_tokens", result.reused_tokens},
                     {"finish_reason", to_string(result.finish)}};
    console_.result(options_.on_text ? "\n" : json_text(reply));
    if (result.finish == FinishReason::context_full) {
      console_.warn(
          fmt::format("the reply was cut short, since the context is full at {} tokens; --context "
                      "sets its size",
                      result.prompt_tokens.size() + result.tokens.size()));
    }
  }

  Decoder decoder_;
  GenerateOptions options_;
  ChatOptions layout_;
  Console& console_;
  std::vector<ChatMessage> messages_;
  std::size_t opening_ = 0;
};

/// Each line is a turn. At a terminal, a turn that is refused does not end the chat.
void chat(Speaker& speaker, Console& console) {
  const bool terminal = isatty(STDIN_FILENO) != 0;
  if (terminal) console.note("Ctrl-C stops a reply, /clear starts afresh, and Ctrl-D leaves");
  bool interrupted = false;
  for (std::string line;;) {
    if (terminal) std::cerr << "> ";
    if (!std::getline(std::cin, line)) break;
    line = clean_prompt(line);
    if (line == "/clear") speaker.forget();
    if (line == "/clear" || line.empty()) continue;
    try {
      const Interrupt interrupt;
      speaker.answer(line);
      // A long piped input would otherwise leave no moment at which Ctrl-C ends the program.
      const bool again = std::exchange(interrupted, Interrupt::pressed()) && interrupted;
      if (again && !terminal) fail(ErrorKind::io, "interrupted in two replies in a row");
    } catch (const Error& error) {
      if (!terminal || error.kind() != ErrorKind::invalid_argument) throw;
      console.error(error.what());
    }
  }
  if (terminal) std::cerr << '\n';
}

int generate(const CommonArguments& common, const GenerateArguments& arguments, Console& console) {
  const Device device = open_device(common, console);
  const std::string& model = common.model;
  const Decoder decoder(open_checkpoint(model, common, console), device,
                        {parse_precision(common.precision), arguments.context, console.reporter()});
  const bool raw = arguments.raw || !decoder.has_chat_template();
  if (raw && !arguments.raw) {
    if (!arguments.prompt || arguments.system) {
      reject(
          "{} has no chat template; use an instruct model, or give a text to continue with --raw",
          model);
    }
    console.warn(model + " has no chat template, so it continues the prompt");
  }

  Speaker speaker(decoder, arguments, common.seed, console);
  if (raw && !arguments.raw) {
    speaker.complete_as_text(*arguments.prompt);
  } else if (raw) {
    speaker.complete(arguments.prompt
                         ? *arguments.prompt
                         : clean_prompt(std::string(std::istreambuf_iterator(std::cin), {})));
  } else if (arguments.prompt) {
    speaker.answer(*arguments.prompt);
  } else {
    chat(speaker, console);
  }
  return exit_done;
}

void declare(Flags& flags, CommonArguments& common, GenerateArguments& arguments) {
  GenerateOptions& options = arguments.options;
  flags.add("PROMPT", arguments.prompt, "Without it, each line of input is a turn of a chat")
      .prompt();
  add_model_flag(flags, common, Decoder::default_model);
  const Flag raw = flags.add_switch("--raw", arguments.raw, true,
                                    "Continues PROMPT, or the input, without a template");
  flags.add("--system", arguments.system, "The system message").prompt().excludes(raw);
  flags
      .add_switch("--no-thinking", arguments.thinking, false,
                  "Asks a model that reasons first, such as Qwen3, to answer at once")
      .excludes(raw);
  flags.add("--max-tokens", options.max_tokens, "The most tokens in a reply").range(0, most_tokens);
  flags.add("--stop", options.stop, "Ends a reply before this text; repeatable");
  flags.add("--context", arguments.context, "Tokens in the cache; by default, 4096 or more")
      .range(2, most_tokens);
  flags.add("--format", arguments.format, "The form of a reply").one_of({"text", "json"});

  flags.group("Sampling (by default, as the model's generation_config.json says)");
  flags.add("--temperature", options.temperature, "0 is greedy search").range(0.0, 100.0);
  flags.add("--top-k", options.top_k, "Keeps the K most likely tokens; 0 keeps all")
      .range(0, most_tokens);
  flags.add("--top-p", options.top_p, "Keeps the most likely tokens that add up to P")
      .range(0.0, 1.0);
  flags.add("--repetition-penalty", options.repetition_penalty, "1 is none").range(0.01, 100.0);
}

}  // namespace

Action generate_command(Flags& flags) { return make_action(flags, declare, generate); }

}  // namespace warploom::cli
