#pragma once

// For the tests of models, blocks and commands.

#include <optional>
#include <string>
#include <vector>

#include "support/support.h"

namespace warploom::test {

constexpr const char* real_whisper = "openai/whisper-tiny";

constexpr const char* jfk_words =
    "and so my fellow americans ask not what your country can do for you ask what you can do for "
    "your country";

/// The names of the devices that can be opened here.
std::vector<std::string> usable_devices();

/// A test's name for a device.
std::string device_label(const testing::TestParamInfo<std::string>& info);

/// A small random checkpoint, "multilingual" or "untied"; see tools/make_whisper_fixtures.py.
std::filesystem::path whisper_fixture(const std::string& name = "multilingual");

/// An input of that fixture, or what transformers computed from it.
Array whisper_expected(const std::string& array, const std::string& fixture = "multilingual");

/// Fetches a model unless it is cached. If the hub cannot be reached, says why.
std::optional<std::string> hub_model_unavailable(const std::string& model);
std::optional<std::string> real_whisper_unavailable();

/// A file of real speech in $WARPLOOM_TEST_AUDIO, if that is set.
std::optional<std::filesystem::path> speech_file(const std::string& name);

/// In lower case, without punctuation.
std::string words_of(const std::string& text);

}  // namespace warploom::test
