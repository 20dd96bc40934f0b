#pragma once

// How a command declares its flags. CLI11 is slow to compile, so it stays behind this header.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace CLI {
class App;
class Option;
}  // namespace CLI

namespace warploom::cli {

/// A flag or a positional argument. Each method adds a rule, and returns the same flag.
class Flag {
 public:
  explicit Flag(CLI::Option* option) : option_(option) {}

  Flag required() const;
  Flag needs(Flag other) const;
  Flag excludes(Flag other) const;
  Flag from_variable(const std::string& name) const;

  /// For the help: what to call the value, and that the target's present value is the default.
  Flag takes(const std::string& name) const;
  Flag shows_default() const;

  Flag range(int lowest, int highest) const;
  Flag range(double lowest, double highest) const;
  Flag one_of(const std::vector<std::string>& words) const;
  Flag one_of_any_case(const std::vector<std::string>& words) const;

  /// `problem_of` gives the complaint about a value, or nothing.
  Flag check(std::string (*problem_of)(const std::string&)) const;

  /// The value is a size such as 5GiB.
  Flag in_bytes() const;

  /// The value is seconds, or a time such as 1:05 or 1:02:03.5.
  Flag in_seconds() const;

  /// The value is text for a model, and goes through clean_prompt.
  Flag prompt() const;

  /// Each use of the flag takes any number of values, with commas between.
  Flag separated_by_commas() const;

  /// Each use of the flag takes `count` numbers, or any number if that is 0, with commas between.
  Flag numbers(int count) const;

 private:
  friend class Flags;
  CLI::Option* option_;
};

/// The flags of one command. Their targets must outlive the parsing.
class Flags {
 public:
  explicit Flags(CLI::App& command) : command_(command) {}

  /// A name without dashes is positional. A flag whose target is a vector may be repeated.
  template <typename T>
  Flag add(const std::string& name, T& target, const std::string& help = {}) {
    return add_target(name, &target, help);
  }

  /// Takes no value, and sets `target` to `value`.
  Flag add_switch(const std::string& name, bool& target, bool value, const std::string& help);

  /// Takes every word up to the next flag. But those at the end of that list for which `is_other`
  /// holds go to the positional argument `other`, so that it may follow without a "--". The test is
  /// told whether `other` has been given elsewhere.
  using WordTest = bool (*)(const std::string& word, bool other_is_given);
  Flag add_list(const std::string& name, std::vector<std::string>& target, const std::string& help,
                Flag other, WordTest is_other);

  /// The heading in the help for the flags that follow.
  void group(const std::string& heading);
  void remove(const std::string& name);

  /// Runs after parsing, and gives what is wrong with the flags taken together, or nothing.
  void finish_with(std::function<std::string()> step);
  bool given(const std::string& name) const;

  /// For the parser: `begin` adapts the flags to its ways, and `end` restores them for the help.
  void begin();
  void end();

  /// Throws the parser's errors.
  void finish();

 private:
  using Target =
      std::variant<std::string*, int*, std::int64_t*, std::uint64_t*, double*,
                   std::optional<std::string>*, std::optional<int>*, std::optional<std::int64_t>*,
                   std::optional<double>*, std::vector<std::string>*, std::vector<double>*>;

  Flag add_target(const std::string& name, Target target, const std::string& help);

  CLI::App& command_;
  std::vector<std::function<std::string()>> steps_;
  std::vector<CLI::Option*> lists_, after_lists_;
};

class Console;

/// A command whose flags have been declared. It returns the exit status, or throws.
using Action = std::function<int(Console&)>;

constexpr int exit_done = 0;
constexpr int exit_failed = 1;
constexpr int exit_usage = 2;

struct Command {
  std::string name, help;
  Action (*declare)(Flags&);
};

/// Shows the help or the mistake, or else runs the command that was chosen.
int run_command_line(const std::vector<Command>& commands, int argc, char** argv);

}  // namespace warploom::cli
