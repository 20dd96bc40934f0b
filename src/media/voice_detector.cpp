// Which voice detector a name stands for.

#include <chrono>
#include <cstdlib>
#include <mutex>

#include "base/environment.h"
#include "base/fail.h"
#include "base/files.h"
#include "formats/hub/repository.h"
#include "media/silero.h"

namespace warploom {
namespace {

namespace fs = std::filesystem;

/// Null stands for the built-in detector.
using Model = std::shared_ptr<const media::VoiceModel>;

/// A failed download is not tried again for so long, unless it is asked for.
constexpr std::chrono::days rest_after_failure{7};
constexpr std::chrono::seconds patience{3};

bool is_absence(const Error& error) {
  return error.kind() == ErrorKind::network || error.kind() == ErrorKind::not_found;
}

bool is_recent(const fs::path& path) {
  std::error_code error;
  const fs::file_time_type time = fs::last_write_time(path, error);
  return !error && std::chrono::abs(fs::file_time_type::clock::now() - time) < rest_after_failure;
}

bool can_keep_files_in(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  return can_write_in(folder);
}

/// Unless the user has asked for it, a machine without the hub must not pay for it at every start.
std::optional<fs::path> find_silero(bool asked_for, const Reporter& reporter) {
  const formats::HubId id{
      .owner = "onnx-community", .name = "silero-vad", .file = "onnx/model.onnx"};
  formats::HubSettings settings = formats::HubSettings::from_environment();
  if (asked_for) return formats::HubRepository(id, settings, reporter).fetch(id.file);

  settings.attempts = 1;
  settings.query_timeout = settings.download_timeout = patience;
  formats::HubRepository hub(id, settings, reporter);
  if (std::optional<fs::path> path = hub.find_local(id.file)) return path;
  // Among the locks, where huggingface_hub does not look for models.
  const fs::path failure = settings.cache / ".locks" / "warploom-silero-vad.failed";
  if (settings.offline || is_recent(failure) || !can_keep_files_in(failure.parent_path())) {
    return std::nullopt;
  }
  try {
    return hub.fetch(id.file);
  } catch (const Error& error) {
    if (is_absence(error)) write_file(failure, error.what());
    throw;
  }
}

/// The C and Python interfaces ask again for every recording, so the last model is kept.
Model open_shared(const std::string& name, const Reporter& reporter) {
  struct Last {
    std::mutex mutex;
    std::string name;
    Model model;
  };
  // Never destroyed, as it would outlive the backend that runs it.
  static Last& last = *new Last;
  {
    const std::scoped_lock lock(last.mutex);
    if (last.name == name) return last.model;
  }
  Model model = media::open_silero(name, reporter);
  const std::scoped_lock lock(last.mutex);
  last.name = name;
  return last.model = std::move(model);
}

Model silero_if_present(bool asked_for, const Reporter& reporter) {
  try {
    const std::optional<fs::path> path = find_silero(asked_for, reporter);
    return path ? open_shared(path->string(), reporter) : nullptr;
  } catch (const Error& error) {
    const bool unusable =
        error.kind() == ErrorKind::bad_data || error.kind() == ErrorKind::unsupported;
    if (!is_absence(error) && !unusable) throw;
    // The transcript needs no Silero, so its absence is news only to those who asked for it.
    if (!asked_for && !unusable) return nullptr;
    reporter.warn(fmt::format(
        "using the built-in voice detector, as Silero VAD is absent (WARPLOOM_VAD can name its "
        ".onnx file): {}",
        error.what()));
    return nullptr;
  }
}

/// A file that the user names must load; only "auto" and "silero" fall back.
Model open_model(std::string name, const Reporter& reporter) {
  const std::optional<std::string> chosen = variable({"WARPLOOM_VAD"});
  const bool from_variable = name == "auto" && chosen;
  if (from_variable) name = *chosen;
  if (name == "builtin") return nullptr;
  if (name == "auto" || name == "silero") return silero_if_present(name == "silero", reporter);
  if (!from_variable) return media::open_silero(name, reporter);
  try {
    return open_shared(name, reporter);
  } catch (const Error& error) {
    fail(error.kind(), "WARPLOOM_VAD: {}", error.what());
  }
}

}  // namespace

VoiceDetector::VoiceDetector(const std::string& model, const Reporter& reporter)
    : model_(open_model(model, reporter)) {}

}  // namespace warploom
