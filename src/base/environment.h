#pragma once

// What a process is given when it starts. Text is UTF-8 on every system.

#include <filesystem>
#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

namespace warploom {

/// The first of these variables that is set and not empty.
std::optional<std::string> variable(std::initializer_list<const char*> names);

#ifdef _WIN32
constexpr const char* home_variable = "USERPROFILE";
#else
constexpr const char* home_variable = "HOME";
#endif

/// From that variable, or else from the system's list of users.
std::optional<std::filesystem::path> home_folder();

/// `argv` is that of main, which on Windows has lost what the locale cannot spell.
std::vector<std::string> program_arguments(int argc, char** argv);

/// For a program, not for a library: makes the standard streams carry bytes as they are, and makes
/// their failures errors.
void prepare_standard_streams();

bool is_terminal(int descriptor);

/// In columns, or 0 if it is not known.
int terminal_width(int descriptor);

}  // namespace warploom
