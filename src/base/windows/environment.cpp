#include "base/environment.h"

#include <fcntl.h>

#include <cstdlib>

#include "base/windows/system.h"

// After windows.h.
#include <shellapi.h>

namespace warploom {

std::optional<std::string> variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    std::wstring value(32'768, L'\0');
    value.resize(GetEnvironmentVariableW(windows::wide(name).c_str(), value.data(), value.size()));
    if (!value.empty()) return windows::narrow(value);
  }
  return std::nullopt;
}

std::optional<std::filesystem::path> home_folder() { return variable({home_variable}); }

std::vector<std::string> program_arguments(int argc, char** /*argv*/) {
  wchar_t** words = CommandLineToArgvW(GetCommandLineW(), &argc);
  std::vector<std::string> arguments;
  for (int i = 0; i < argc; ++i) arguments.push_back(windows::narrow(words[i]));
  LocalFree(words);
  return arguments;
}

void prepare_standard_streams() {
  for (const int stream : {0, 1, 2}) _setmode(stream, O_BINARY);
  for (const int stream : {1, 2}) {
    if (DWORD mode = 0; GetConsoleMode(windows::handle_of(stream), &mode))
      SetConsoleMode(windows::handle_of(stream), mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
  }
  // The console outlives the program.
  static const UINT code_page = GetConsoleOutputCP();
  SetConsoleOutputCP(CP_UTF8);
  std::atexit([] { SetConsoleOutputCP(code_page); });
}

// isatty would count NUL.
bool is_terminal(int descriptor) {
  DWORD mode = 0;
  return GetConsoleMode(windows::handle_of(descriptor), &mode);
}

int terminal_width(int descriptor) {
  CONSOLE_SCREEN_BUFFER_INFO screen{};
  GetConsoleScreenBufferInfo(windows::handle_of(descriptor), &screen);
  return screen.dwSize.X;
}

}  // namespace warploom
