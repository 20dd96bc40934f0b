// Which recordings `warploom transcribe` reads, and which files it writes.

#include <algorithm>

#include "base/fail.h"
#include "base/files.h"
#include "cli/folders.h"
#include "cli/outputs.h"
#include "cli/transcribe.h"

namespace warploom::cli {
namespace {

namespace fs = std::filesystem;

bool names_recording(const fs::path& path) {
  return has_extension(
      path,
      "3g2 3ga 3gp 3gpp aac ac3 adts aif aifc aiff amr ape asf au avi awb bwf caf dff divx ds2 "
      "dsf dss dts dtshd dv eac3 ec3 f4v flac flv gsm latm m2a m2p m2t m2ts m4a m4b m4r m4v mk3d "
      "mka mkv mlp mov mp2 mp3 mp4 mpa mpc mpeg mpg mpga mts mxf nut oga ogg ogm ogv ogx oma "
      "opus qcp qt ra rf64 rm rmvb shn snd sox sph spx tak thd tod truehd ts tta vob voc vro w64 "
      "wav wave weba webm wma wmv wtv wv");
}

/// Empty for standard output.
fs::path path_of(const TranscribeArguments& arguments, const fs::path& audio,
                 TranscriptFormat format) {
  const std::string extension = "." + std::string(to_string(format));
  const bool is_alone = arguments.formats.size() == 1;
  if (!arguments.output.empty()) {
    fs::path file = arguments.output;
    if (is_alone) return file;
    if (has_extension(file, "txt srt vtt tsv json")) file.replace_extension();
    return file += extension;
  }
  if (arguments.output_dir.empty() && is_alone) return {};
  return fs::path(arguments.output_dir) /
         ((audio == "-" ? "stdin" : audio.stem().string()) + extension);
}

}  // namespace

std::string settle_outputs(TranscribeArguments& arguments) {
  std::string& output = arguments.output;
  std::error_code error;
  if (output == "-") output.clear();
  // In OpenAI's program, -o names a folder.
  if (output.ends_with('/') || fs::is_directory(output, error)) {
    arguments.output_dir = std::exchange(output, {});
  }
  for (const char* name : {"txt", "srt", "vtt", "tsv", "json"}) {
    const std::vector<std::string>& given = arguments.format_names;
    if (given.empty() ? has_extension(output, name)
                      : std::ranges::count(given, name) + std::ranges::count(given, "all") > 0) {
      arguments.formats.push_back(parse_transcript_format(name));
    }
  }
  if (arguments.formats.empty()) arguments.formats = {TranscriptFormat::txt};
  if (arguments.live && arguments.formats.size() > 1) return "--live gives one format";
  if (arguments.skip_existing && path_of(arguments, "-", arguments.formats[0]).empty()) {
    return "--skip-existing needs files to write; give --output-dir";
  }
  return "";
}

std::vector<Recording> plan_recordings(const TranscribeArguments& arguments, Console& console) {
  const std::vector<std::string> names =
      expand_folders(arguments.audio, names_recording, "audio or video file", console);
  if (std::ranges::count(names, "-") > 1) reject("standard input can be read only once");
  if (arguments.live && names.size() > 1) reject("--live takes one stream, not {}", names.size());
  if (!arguments.output.empty() && names.size() > 1) {
    reject("-o names one file, and there are {} recordings; give --output-dir", names.size());
  }
  if (path_of(arguments, "-", arguments.formats[0]).empty()) return {names.begin(), names.end()};

  for (const TranscriptFormat format : arguments.formats) {
    prepare_outputs(names,
                    [&](const std::string& name) { return path_of(arguments, name, format); });
  }
  std::vector<Recording> recordings;
  for (const std::string& name : names) {
    Recording recording(name);
    for (const TranscriptFormat format : arguments.formats) {
      const fs::path path = path_of(arguments, name, format);
      if (std::error_code error; fs::equivalent(path, name, error)) {
        reject("the transcript would replace its own recording, {}", name);
      }
      if (arguments.skip_existing && path_exists(path)) {
        console.note("kept " + path.string());
        continue;
      }
      if (!arguments.overwrite) protect(path, "--skip-existing to keep it and do the rest");
      recording.outputs.emplace_back(format, path);
    }
    if (!recording.outputs.empty()) recordings.push_back(std::move(recording));
  }
  return recordings;
}

}  // namespace warploom::cli
