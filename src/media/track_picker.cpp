#include "media/track_picker.h"

#include <algorithm>
#include <numeric>

#include "base/fail.h"
#include "media/voice.h"

namespace warploom::media {
namespace {

/// In seconds: more speech than a detector would imagine in music or noise.
constexpr double plenty_of_speech = 20;

/// A track gives way to a later one that has this many times as much speech.
constexpr double clearly_more = 10;

}  // namespace

TrackPicker::TrackPicker(ByteStream bytes, int rate, Reporter reporter, AudioOptions options)
    : bytes_(std::move(bytes)),
      rate_(rate),
      reporter_(std::move(reporter)),
      options_(std::move(options)),
      first_(open_track(options_.track.value_or(0), options_.channel.has_value(), reporter_)),
      tracks_(first_->tracks()) {
  const int count = std::max(static_cast<int>(tracks_.size()), 1);
  const int track = options_.track.value_or(0);
  if (track < 0 || track >= count) {
    fail(ErrorKind::not_found, "{} has no sound track {}, but only {}", bytes_.name(), track,
         count == 1 ? "track 0" : list_tracks());
  }
  untried_ = {track};
  if (count > 1 && !options_.track) rank_tracks();
}

MonoStream TrackPicker::open_next() {
  MonoOptions mono{
      .name = bytes_.name(), .rate = rate_, .channel = options_.channel, .reporter = reporter_};
  if (const std::optional<int> again = std::exchange(centred_, {})) {
    mono.favours_centre = false;
    return {open_track(*again, false, {}), std::move(mono)};
  }

  const int track = untried_.front();
  untried_.pop_front();
  std::unique_ptr<Decoder> decoder = std::move(first_);
  if (tracks_.size() > 1 && !options_.track) {
    reporter_.warn(
        decoder ? fmt::format("using sound track {} of {}, which has {}; --track picks another",
                              track, bytes_.name(), list_tracks())
                : fmt::format("using sound track {} of {} instead", track, bytes_.name()));
    if (!decoder || track != 0)
      decoder = open_track(track, options_.channel.has_value(), reporter_);
  }

  // Music in the centre must not drown speech at the sides. A pipe cannot be heard twice.
  const AudioLayout layout = decoder->layout();
  const int stored_channels = tracks_.empty() ? layout.channels : tracks_[track].channels;
  if (layout.has_centre && stored_channels > 2 && !options_.channel && bytes_.size()) {
    mono.favours_centre = seconds_of_speech(track, centre_channel, 1) > 0;
    if (mono.favours_centre) centred_ = track;
  }
  return {std::move(decoder), std::move(mono)};
}

std::unique_ptr<Decoder> TrackPicker::open_track(int track, bool keep_channels,
                                                 const Reporter& reporter) {
  return open_decoder(bytes_, {track, keep_channels, reporter});
}

/// Listens no further than it takes to hear `enough`.
double TrackPicker::seconds_of_speech(int track, std::optional<int> channel, double enough) {
  if (!options_.voice) options_.voice.emplace();
  SpeechFinder finder(*options_.voice, 0);
  const auto heard = [&] {
    std::int64_t samples = 0;
    for (const Span& span : finder.speech()) samples += span.end - span.begin;
    return static_cast<double>(samples) / voice_rate;
  };
  try {
    MonoStream stream(open_track(track, channel.has_value(), {}),
                      {.name = bytes_.name(), .rate = voice_rate, .channel = channel});
    std::vector<float> block(voice_rate);
    while (const std::size_t count = heard() < enough ? stream.read(block) : 0) {
      finder.push(std::span(block).first(count));
    }
  } catch (const Error& error) {
    // Such a track has no more to offer. If it is chosen all the same, reading it gives the cause.
    if (error.kind() != ErrorKind::bad_data && error.kind() != ErrorKind::not_found) throw;
  }
  finder.finish();
  return std::min(heard(), enough);
}

void TrackPicker::rank_tracks() {
  untried_.resize(tracks_.size());
  std::iota(untried_.begin(), untried_.end(), 0);
  std::ranges::stable_partition(untried_, [&](int track) { return tracks_[track].is_default; });
  // A broadcast may list a track that it never sends.
  const int least_channels = options_.channel.value_or(0) + 1;
  const auto is_unusable = [&](int track) { return tracks_[track].channels < least_channels; };
  if (!std::ranges::all_of(untried_, is_unusable)) std::erase_if(untried_, is_unusable);

  auto best = untried_.begin();
  double most = 0;
  for (auto each = best; each != untried_.end() && most * clearly_more < plenty_of_speech; ++each) {
    const double speech = seconds_of_speech(*each, options_.channel, plenty_of_speech);
    if (speech <= most * clearly_more) continue;
    best = each;
    most = speech;
  }
  std::rotate(untried_.begin(), best, best + 1);
}

std::string TrackPicker::list_tracks() const {
  std::string list;
  for (std::size_t i = 0; i < tracks_.size(); ++i) {
    list += fmt::format("{}{} ({})", i == 0 ? "tracks " : ", ", i, tracks_[i].description);
  }
  return list;
}

}  // namespace warploom::media
