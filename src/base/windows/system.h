#pragma once

#include <io.h>
#include <windows.h>

#include <filesystem>
#include <string>
#include <string_view>

namespace warploom::windows {

inline HANDLE handle_of(int descriptor) {
  return reinterpret_cast<HANDLE>(_get_osfhandle(descriptor));
}

// The standard library converts paths between UTF-8 and UTF-16.
inline std::wstring wide(std::string_view text) { return std::filesystem::path(text).native(); }
inline std::string narrow(std::wstring_view text) { return std::filesystem::path(text).string(); }

/// Sets errno to the nearest thing to the last error of Windows, and returns -1.
int failed();

/// Files are opened so that, as on other systems, that keeps nobody from renaming or removing them.
constexpr DWORD shared_with_all = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;

}  // namespace warploom::windows
