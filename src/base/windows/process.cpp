#include "base/process.h"

#include <cerrno>

#include "base/environment.h"
#include "base/windows/system.h"
#include "warploom/error.h"

namespace warploom {
namespace {

/// So that the child's C library takes it for one argument, as it is.
std::string as_argument(std::string_view word) {
  std::string text = "\"";
  std::size_t backslashes = 0;
  for (const char c : word) {
    if (c == '"') text.append(backslashes + 1, '\\');
    backslashes = c == '\\' ? backslashes + 1 : 0;
    text += c;
  }
  return text.append(backslashes, '\\') + '"';
}

/// Left to itself, Windows would look in the current folder first.
std::wstring on_path(const std::string& program) {
  std::wstring found(32'768, L'\0');
  found.resize(SearchPathW(windows::wide(variable({"PATH"}).value_or(";")).c_str(),
                           windows::wide(program).c_str(), L".exe", found.size(), found.data(),
                           nullptr));
  return found;
}

/// A file is opened again, since the child would otherwise share its position with `read_at`.
HANDLE for_child(const File& file, bool is_input) {
  HANDLE handle = windows::handle_of(file.descriptor());
  if (file.is_regular()) {
    handle =
        ReOpenFile(handle, is_input ? GENERIC_READ : GENERIC_WRITE, windows::shared_with_all, 0);
    SetHandleInformation(handle, HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT);
  } else {
    DuplicateHandle(GetCurrentProcess(), handle, GetCurrentProcess(), &handle, 0, TRUE,
                    DUPLICATE_SAME_ACCESS);
  }
  return handle;
}

/// The form in which a C library receives its descriptors.
#pragma pack(push, 1)
struct DescriptorTable {
  static constexpr BYTE is_open = 0x01, is_pipe = 0x08;
  int count = 4;
  BYTE flags[4];
  HANDLE handles[4];
};
#pragma pack(pop)

}  // namespace

Process::~Process() {
  if (id_ != 0) TerminateProcess(reinterpret_cast<HANDLE>(id_), 1);
  succeeds();
}

bool Process::start(std::vector<std::string> words, const std::array<const File*, 4>& streams) {
  const std::wstring program = on_path(words[0]);
  if (program.empty()) return false;
  std::string line;
  for (const std::string& word : words) line += as_argument(word) + ' ';

  std::array<HANDLE, 4> handles{};
  DescriptorTable table;
  for (int i = 0; i < 4; ++i) {
    table.handles[i] = handles[i] = for_child(*streams[i], i == 0);
    table.flags[i] =
        table.is_open | (GetFileType(handles[i]) == FILE_TYPE_PIPE ? table.is_pipe : 0);
  }
  // Only these are inherited, whatever other threads are starting.
  SIZE_T size = 0;
  InitializeProcThreadAttributeList(nullptr, 1, 0, &size);
  std::vector<std::byte> attributes(size);
  STARTUPINFOEXW startup{
      .StartupInfo = {.cb = sizeof startup,
                      .dwFlags = STARTF_USESTDHANDLES,
                      .cbReserved2 = sizeof table,
                      .lpReserved2 = reinterpret_cast<BYTE*>(&table),
                      .hStdInput = handles[0],
                      .hStdOutput = handles[1],
                      .hStdError = handles[2]},
      .lpAttributeList = reinterpret_cast<LPPROC_THREAD_ATTRIBUTE_LIST>(attributes.data())};
  InitializeProcThreadAttributeList(startup.lpAttributeList, 1, 0, &size);
  UpdateProcThreadAttribute(startup.lpAttributeList, 0, PROC_THREAD_ATTRIBUTE_HANDLE_LIST,
                            handles.data(), sizeof handles, nullptr, nullptr);
  PROCESS_INFORMATION child{};
  const bool has_started =
      CreateProcessW(program.c_str(), windows::wide(line).data(), nullptr, nullptr, TRUE,
                     EXTENDED_STARTUPINFO_PRESENT | CREATE_NEW_PROCESS_GROUP | CREATE_NO_WINDOW,
                     nullptr, nullptr, &startup.StartupInfo, &child);
  if (!has_started) windows::failed();
  DeleteProcThreadAttributeList(startup.lpAttributeList);
  for (const HANDLE handle : handles) CloseHandle(handle);
  if (!has_started) fail_on_file("run", words[0], errno);
  CloseHandle(child.hThread);
  id_ = reinterpret_cast<std::intptr_t>(child.hProcess);
  return true;
}

bool Process::succeeds() {
  if (const auto child = reinterpret_cast<HANDLE>(std::exchange(id_, 0))) {
    DWORD code = 1;
    WaitForSingleObject(child, INFINITE);
    GetExitCodeProcess(child, &code);
    CloseHandle(child);
    status_ = static_cast<int>(code);
  }
  return status_ == 0;
}

Pipe Pipe::create() {
  std::array<int, 2> ends{};
  if (_pipe(ends.data(), 1 << 16, O_BINARY | O_NOINHERIT) != 0)
    fail_on_file("create", "a pipe", errno);
  return {File::adopt(ends[0], "a pipe"), File::adopt(ends[1], "a pipe")};
}

Pipe Pipe::create_for_sending() { return create(); }

bool send_all(const File& writer, std::string_view bytes) {
  try {
    writer.write(bytes);
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace warploom
