#include <unistd.h>

#include <charconv>
#include <random>
#include <utility>

#include "base/environment.h"
#include "base/fail.h"
#include "base/files.h"
#include "base/parse.h"
#include "cli/chat.h"
#include "cli/commands.h"
#include "cli/image_files.h"
#include "cli/piped_text.h"
#include "cli/token_loop_flags.h"
#include "warploom/text_generator.h"

namespace warploom::cli {
namespace {

struct GenerateArguments {
  std::optional<std::string> prompt;
  std::optional<std::string> system;
  std::vector<std::string> images;
  std::optional<std::string> mmproj;
  bool raw = false;
  bool thinking = true, keeps_history = true;
  std::int64_t context = 0;
  TokenLoopArguments token_loop;
  std::string json_schema_file, grammar_file;
  std::string format = "text";
  std::string seed = "-1";
  std::vector<std::string> stop_token_ids;
  GenerateOptions options;
};

template <typename T>
std::optional<T> parse_whole(const std::string& text) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value)
                                                                  : std::nullopt;
}

std::string problem_of_seed(const std::string& text) {
  return text == "-1" || parse_whole<std::uint64_t>(text)
             ? ""
             : "must be a whole number from 0 up, or -1";
}

std::string problem_of_token(const std::string& text) {
  return parse_whole<TokenId>(text) ? "" : "must be a token's id";
}

GenerateOptions options_of(const GenerateArguments& arguments) {
  GenerateOptions options = arguments.options;
  // The turns of a chat count up from one seed, so the first reply's repeats them all.
  options.seed = parse_whole<std::uint64_t>(arguments.seed).value_or(std::random_device()());
  for (const std::string& id : arguments.stop_token_ids) {
    options.stop_token_ids.push_back(*parse_whole<TokenId>(id));
  }
  if (!arguments.json_schema_file.empty())
    options.json_schema = read_text_file(arguments.json_schema_file);
  if (!arguments.grammar_file.empty()) options.grammar = read_text_file(arguments.grammar_file);
  return options;
}

/// PROMPT and then any piped text. Nothing for a chat.
std::optional<std::string> whole_prompt(const GenerateArguments& arguments) {
  if (!arguments.prompt) return arguments.raw ? std::optional(read_piped_text()) : std::nullopt;
  const std::string piped = is_terminal(STDIN_FILENO) ? "" : read_piped_text();
  if (trim(piped).empty()) return arguments.prompt;
  return arguments.prompt->empty() ? piped : *arguments.prompt + "\n\n" + piped;
}

int generate(const CommonArguments& common, const GenerateArguments& arguments, Console& console) {
  if (arguments.options.logprobs && arguments.format != "json")
    reject("--logprobs needs --format json");
  const std::optional<std::string> prompt = whole_prompt(arguments);
  std::vector<Image> images;
  images.reserve(arguments.images.size());
  for (const std::string& file : arguments.images) images.push_back(read_image(file));
  // Before the model opens, so that it has whatever is pasted meanwhile.
  std::optional<LineEditor> editor;
  if (!prompt && is_terminal(STDIN_FILENO)) editor.emplace(arguments.keeps_history);
  const Device device = open_device(common, console);
  const std::string& model = common.model;
  const auto generator = open_text_generator(
      open_checkpoint(model, common, console), device,
      {.precision = parse_precision(common.precision),
       .reporter = console.reporter(),
       .context = arguments.context,
       .token_loop = token_loop_options(arguments.token_loop, common, console),
       .mmproj = arguments.mmproj ? std::optional(Checkpoint(*arguments.mmproj, console.reporter()))
                                  : std::nullopt});
  const bool raw = arguments.raw || !generator->has_chat_template();
  if (raw && !arguments.raw) {
    if (!prompt || arguments.system || !images.empty()) {
      reject(
          "{} has no chat template; use an instruct model, or give a text to continue with --raw",
          model);
    }
    console.warn(model + " has no chat template, so it continues the prompt");
  }

  Speaker speaker(*generator,
                  {options_of(arguments), arguments.system, std::move(images), arguments.thinking,
                   arguments.format == "json"},
                  console);
  if (!prompt) {
    chat(speaker, editor, console);
  } else if (raw) {
    speaker.complete(*prompt, arguments.raw);
  } else {
    speaker.answer(*prompt);
  }
  return exit_done;
}

void declare(Flags& flags, CommonArguments& common, GenerateArguments& arguments) {
  GenerateOptions& options = arguments.options;
  const Flag prompt = flags
                          .add("PROMPT", arguments.prompt,
                               "Piped text follows it; without it, each line is a turn of a chat")
                          .prompt();
  add_model_flag(flags, common, default_model(Task::generate));
  const Flag raw = flags.add_switch("--raw", arguments.raw, true,
                                    "Continues PROMPT, or the input, without a template");
  flags.add("--system", arguments.system, "The system message").prompt().excludes(raw);
  flags.add_list("--image", arguments.images, "Images for the first message", prompt, is_prompt)
      .takes("FILE")
      .excludes(raw);
  flags.add("--mmproj", arguments.mmproj, "A GGUF model's image encoder, if it is not beside it")
      .takes("FILE");
  flags
      .add_switch("--no-thinking", arguments.thinking, false,
                  "Asks a model that reasons first, such as Qwen3, to answer at once")
      .excludes(raw);
  flags.add_switch("--no-history", arguments.keeps_history, false,
                   "Keeps what is typed in a chat out of the history file");
  flags.add("--max-tokens", options.max_tokens, "The most tokens in a reply; -1 is no limit")
      .range(-1, most_tokens);
  flags.add("--min-tokens", options.min_tokens, "The fewest, before an end token")
      .range(0, most_tokens);
  flags.add("--stop", options.stop, "Ends a reply before this text; repeatable");
  flags.add("--stop-token-id", arguments.stop_token_ids, "Ends a reply at this token; repeatable")
      .takes("ID")
      .check(problem_of_token);
  flags
      .add("--context", arguments.context,
           "The most tokens in a chat; by default, the model's limit")
      .range(2, most_tokens);
  flags.add("--format", arguments.format, "The form of a reply").one_of({"text", "json"});
  flags.add("--logprobs", options.logprobs, "Adds each token's to the JSON, with N alternatives")
      .range(0, 20);

  flags.group("Constrained output");
  const Flag schema =
      flags.add("--json-schema", arguments.json_schema_file, "The reply is JSON that fits it")
          .takes("FILE");
  const Flag regex =
      flags.add("--regex", options.regex, "The whole reply matches it").excludes(schema);
  flags.add("--grammar", arguments.grammar_file, "The same, for a grammar in GBNF")
      .takes("FILE")
      .excludes(schema)
      .excludes(regex);

  add_token_loop_flags(flags, arguments.token_loop);

  flags.group("Sampling (by default, as the model's files say)");
  flags.add("--temperature", options.temperature, "0 is greedy search").range(0.0, 100.0);
  flags.add("--top-k", options.top_k, "Keeps the K most likely tokens; 0 or -1 keeps all")
      .range(-1, most_tokens);
  flags.add("--top-p", options.top_p, "Keeps the most likely tokens that add up to P")
      .range(0.0, 1.0);
  flags.add("--min-p", options.min_p, "Keeps the tokens at least P times as likely as the first")
      .range(0.0, 1.0);
  flags.add("--repetition-penalty", options.repetition_penalty, "1 is none").range(0.01, 100.0);
  flags
      .add("--presence-penalty", options.presence_penalty,
           "Taken from the logit of a token that the reply has")
      .range(-2.0, 2.0);
  flags
      .add("--frequency-penalty", options.frequency_penalty,
           "The same, for each time that it has it")
      .range(-2.0, 2.0);
  flags.remove("--seed");
  flags.add("--seed", arguments.seed, "Repeats a reply; by default, or with -1, a fresh one")
      .takes("INT")
      .check(problem_of_seed);
}

}  // namespace

Action generate_command(Flags& flags) { return make_action(flags, declare, generate); }

}  // namespace warploom::cli
