#include "cli/flags.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <memory>
#include <span>
#include <utility>

#include "base/parse.h"
#include "cli/console.h"
#include "cli/prompt_text.h"
#include "cli/suggestion.h"

namespace warploom::cli {
namespace {

using Words = std::vector<std::string>;

/// CLI11 would read 010 as octal.
std::string without_leading_zeros(std::string text) {
  while (text.size() > 1 && text[0] == '0' && text[1] >= '0' && text[1] <= '9') text.erase(0, 1);
  return text;
}

/// CLI11 would turn -1 into the largest value.
std::string without_sign(std::string text) {
  if (text.starts_with('-')) throw CLI::ValidationError("must not be negative");
  return text;
}

/// CLI11 takes only a whole number of a unit.
std::string without_fraction(std::string text) {
  double count = 0;
  const auto [unit, error] =
      std::from_chars(text.data(), text.data() + text.size(), count, std::chars_format::fixed);
  if (text.find('.') == text.npos || error != std::errc()) return text;
  std::string one = std::string("1") + unit;
  if (!CLI::AsSizeValue(true)(one).empty() || std::stod(one) * count >= 0x1p63) return text;
  return std::to_string(std::llround(std::stod(one) * count));
}

/// CLI11 would take no text for 0, or for no value.
std::string not_empty(std::string text) {
  if (text.empty()) throw CLI::ValidationError("needs a number");
  return text;
}

/// Subtitles write a comma before the milliseconds.
std::string without_colons(std::string text) {
  if (text.find(':') == text.npos) return text;
  std::ranges::replace(text, ',', '.');
  std::string_view fraction = text;
  std::string_view whole = take_until(fraction, '.');
  bool is_valid = std::ranges::count(whole, ':') <= 2 && !whole.ends_with(':');
  std::int64_t seconds = 0;
  for (std::int64_t limit = 1'000'000; is_valid && !whole.empty(); limit = 60) {
    const std::int64_t part = parse_count(take_until(whole, ':')).value_or(limit);
    is_valid = part < limit;
    if (is_valid) seconds = 60 * seconds + part;
  }
  if (!is_valid || fraction.find_first_not_of("0123456789") != fraction.npos) {
    throw CLI::ValidationError("'" + text + "' is not a time such as 65, 1:05 or 0:01:05.5");
  }
  return std::to_string(seconds) + "." + std::string(fraction) + "0";
}

template <typename T>
constexpr bool holds_text = std::is_same_v<T, std::string>;
template <template <typename...> typename Holder, typename... Rest>
constexpr bool holds_text<Holder<std::string, Rest...>> = true;

template <typename T>
constexpr bool holds_integer = std::is_integral_v<T>;
template <typename T>
constexpr bool holds_integer<std::optional<T>> = std::is_integral_v<T>;

template <typename T>
CLI::Option* add_option(CLI::App& command, const std::string& name, T& target,
                        const std::string& help) {
  CLI::Option* option = command.add_option(name, target, help);
  if (holds_integer<T>) option->transform(without_leading_zeros);
  if (std::is_unsigned_v<T>) option->transform(without_sign);
  if (!holds_text<T>) option->transform(not_empty);
  return option;
}

/// CLI11 would only list an unknown flag, with its value, among the words that it did not expect.
void check_spelling(const CLI::App& parser, const std::string& word) {
  const std::string name = word.substr(0, word.find('='));
  const bool is_long = name.starts_with("--");
  if (name.size() < 3 || name[0] != '-' || name.find(' ') != name.npos ||
      (!is_long && std::isalpha(static_cast<unsigned char>(name[1])) == 0) ||
      parser.get_option_no_throw(is_long ? name : name.substr(0, 2)) != nullptr) {
    return;
  }
  Words names;
  for (const CLI::Option* option : parser.get_options()) {
    for (const std::string& each : option->get_lnames()) names.push_back("--" + each);
  }
  throw CLI::ValidationError(parser.get_name() + " has no flag " + name + suggestion(name, names));
}

/// The words as CLI11 takes them, last first. After "--flag=" it would look for the value in the
/// next word, so an empty one is put there.
Words words_for(const CLI::App& parser, std::span<char*> given) {
  const auto takes_value = [&](const std::string& name) {
    const CLI::Option* option = name.starts_with('-') ? parser.get_option_no_throw(name) : nullptr;
    return option != nullptr && option->get_items_expected_max() > 0;
  };
  Words words;
  bool is_value = false, has_flags = true;
  for (const std::string word : given) {
    words.push_back(word);
    if (std::exchange(is_value, false) || !has_flags) continue;
    has_flags = word != "--";
    check_spelling(parser, word);
    is_value = takes_value(word);
    if (word.ends_with('=') && takes_value(word.substr(0, word.size() - 1))) words.emplace_back();
  }
  std::ranges::reverse(words);
  return words;
}

int exit_status(const CLI::App& parser, const CLI::ParseError& error) {
  return parser.exit(error) == 0 ? exit_done : exit_usage;
}

/// The parser stands alone, as a subcommand's would end at the word "++".
int run(const Command& command, std::span<char*> given) {
  CLI::App parser(command.help, "warploom " + command.name);
  Flags flags(parser);
  const Action action = command.declare(flags);
  flags.begin();
  try {
    parser.parse(words_for(parser, given));
    flags.finish();
  } catch (const CLI::ParseError& error) {
    flags.end();
    return exit_status(parser, error);
  }
  Console console(flags.given("--quiet"));
  return action(console);
}

}  // namespace

Flag Flag::required() const { return Flag(option_->required()); }
Flag Flag::needs(Flag other) const { return Flag(option_->needs(other.option_)); }
Flag Flag::excludes(Flag other) const { return Flag(option_->excludes(other.option_)); }
Flag Flag::from_variable(const std::string& name) const { return Flag(option_->envname(name)); }
Flag Flag::takes(const std::string& name) const { return Flag(option_->type_name(name)); }
Flag Flag::shows_default() const { return Flag(option_->capture_default_str()); }

Flag Flag::range(int lowest, int highest) const {
  return Flag(option_->check(CLI::Range(lowest, highest)));
}

Flag Flag::range(double lowest, double highest) const {
  return Flag(option_->check(CLI::Range(lowest, highest)));
}

Flag Flag::one_of(const Words& words) const {
  return Flag(option_->check(CLI::IsMember(words))).shows_default();
}

Flag Flag::one_of_any_case(const Words& words) const {
  return Flag(option_->transform(CLI::IsMember(words, CLI::ignore_case))).shows_default();
}

Flag Flag::check(std::string (*problem_of)(const std::string&)) const {
  return Flag(option_->check(problem_of));
}

Flag Flag::in_bytes() const {
  // The last transform to be added runs first.
  option_->transform(CLI::AsSizeValue(true).description(""));
  option_->transform(without_fraction)->transform(without_leading_zeros)->transform(without_sign);
  return takes("SIZE");
}

Flag Flag::in_seconds() const { return Flag(option_->transform(without_colons)).takes("TIME"); }
Flag Flag::separated_by_commas() const { return Flag(option_->delimiter(',')->default_str("")); }

Flag Flag::prompt() const {
  return Flag(option_->transform([](const std::string& text) { return clean_prompt(text); }));
}

Flag Flag::numbers(int count) const {
  if (count > 0) option_->type_size(count);
  return separated_by_commas();
}

Flag Flags::add_target(const std::string& name, Target target, const std::string& help) {
  CLI::Option* option =
      std::visit([&](auto* value) { return add_option(command_, name, *value, help); }, target);
  return Flag(option->get_positional() ? option : option->allow_extra_args(false));
}

Flag Flags::add_switch(const std::string& name, bool& target, bool value, const std::string& help) {
  return Flag(command_.add_flag_callback(name, [&target, value] { target = value; }, help));
}

Flag Flags::add_list(const std::string& name, Words& target, const std::string& help, Flag other,
                     WordTest is_other) {
  const auto lists = std::make_shared<std::vector<Words>>();
  CLI::Option* positional = after_lists_.emplace_back(other.option_);
  // First of all, since any of several lists may end in the positional.
  steps_.insert(steps_.begin(), [lists, &target, positional, is_other] {
    const bool is_given = positional->count() > 0;
    for (const Words& words : *lists) {
      auto end = words.end();
      while (end - words.begin() > 1 && is_other(end[-1], is_given)) --end;
      target.insert(target.end(), words.begin(), end);
      for (; end != words.end(); ++end) positional->add_result(*end);
    }
    return std::string();
  });
  finish_with([positional, is_required = positional->get_required()] {
    if (positional->count() > 0) {
      positional->run_callback();
    } else if (is_required) {
      throw CLI::RequiredError(positional->get_name(true));
    }
    return std::string();
  });
  const auto keep = [lists](const Words& words) { lists->push_back(words); };
  return Flag(command_.add_option_function<Words>(name, keep, help)->trigger_on_parse());
}

void Flags::group(const std::string& heading) { command_.option_defaults()->group(heading); }
void Flags::remove(const std::string& name) { command_.remove_option(command_.get_option(name)); }
void Flags::finish_with(std::function<std::string()> step) { steps_.push_back(std::move(step)); }
bool Flags::given(const std::string& name) const { return command_.count(name) > 0; }

void Flags::begin() {
  // A required positional would take the last word of the whole line out of its list.
  for (CLI::Option* positional : after_lists_) positional->required(false);
  // In a list without a bound, CLI11 takes the word "[a,b]" for two. A positional with a bound gets
  // words only until it has its minimum, so that is as high, and TakeAll lets it fall short.
  constexpr int bound = 1 << 24;
  lists_ = command_.get_options([](CLI::Option* option) { return option->get_allow_extra_args(); });
  for (CLI::Option* list : lists_) {
    list->expected(list->get_positional() ? bound : 1, bound)
        ->allow_extra_args(false)
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  }
}

void Flags::end() {
  for (CLI::Option* positional : after_lists_) positional->required();
  for (CLI::Option* list : lists_) list->expected(1, -1);
}

void Flags::finish() {
  for (const auto& step : steps_) {
    if (const std::string problem = step(); !problem.empty()) throw CLI::ValidationError(problem);
  }
}

int run_command_line(const std::vector<Command>& commands, int argc, char** argv) {
  CLI::App overview("Warploom compiles and runs neural networks.", "warploom");
  overview.set_version_flag("--version", "warploom " WARPLOOM_VERSION);
  Words names;
  for (const Command& command : commands) {
    names.push_back(command.name);
    if (argc > 1 && command.name == argv[1]) return run(command, {argv + 2, argv + argc});
    overview.add_subcommand(command.name, command.help);
  }
  try {
    if (argc > 1 && argv[1][0] != '-') {
      throw CLI::ValidationError(std::string("warploom has no command ") + argv[1] +
                                 suggestion(argv[1], names));
    }
    if (argc > 1) check_spelling(overview, argv[1]);
    overview.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return exit_status(overview, error);
  }
  std::cerr << overview.help();
  return exit_usage;
}

}  // namespace warploom::cli
