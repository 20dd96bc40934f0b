#include "support/speech.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>

#include "support/devices.h"
#include "warploom/checkpoint.h"
#include "warploom/device.h"
#include "warploom/error.h"
#include "warploom/npy.h"

namespace warploom::test {

std::vector<std::string> usable_devices() {
  std::vector<std::string> names;
  for (const DeviceInfo& device : test_devices()) {
    if (device.available) names.push_back(device.name);
  }
  return names;
}

std::string device_label(const testing::TestParamInfo<std::string>& info) {
  std::string label = info.param;
  std::ranges::replace(label, ':', '_');
  return label;
}

std::filesystem::path whisper_fixture(const std::string& name) {
  return source_path("tests/fixtures/whisper") / name;
}

Array whisper_expected(const std::string& array, const std::string& fixture) {
  return read_npy(whisper_fixture(fixture) / "expected" / (array + ".npy"));
}

std::optional<std::string> real_whisper_unavailable() {
  return hub_model_unavailable(real_whisper);
}

std::optional<std::string> hub_model_unavailable(const std::string& model) {
  try {
    Checkpoint(model).weights();
    return std::nullopt;
  } catch (const Error& error) {
    const bool offline =
        error.kind() == ErrorKind::not_found && std::getenv("HF_HUB_OFFLINE") != nullptr;
    if (error.kind() != ErrorKind::network && !offline) throw;
    return error.what();
  }
}

std::optional<std::filesystem::path> speech_file(const std::string& name) {
  const char* folder = std::getenv("WARPLOOM_TEST_AUDIO");
  if (folder == nullptr || *folder == '\0') return std::nullopt;
  return std::filesystem::path(folder) / name;
}

std::string words_of(const std::string& text) {
  std::string words;
  for (const unsigned char letter : text) {
    if (std::isalnum(letter) != 0) {
      words += static_cast<char>(std::tolower(letter));
    } else if (!words.empty() && words.back() != ' ') {
      words += ' ';
    }
  }
  if (words.ends_with(' ')) words.pop_back();
  return words;
}

}  // namespace warploom::test
