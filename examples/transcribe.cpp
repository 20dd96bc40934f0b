// Prints the speech in a file as subtitles.

#include <warploom/error.h>
#include <warploom/whisper.h>

#include <iostream>

using namespace warploom;

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::cerr << "usage: transcribe MODEL AUDIO\n";
    return 2;
  }
  const Whisper whisper{Checkpoint(argv[1]), Device()};
  AudioReader audio(argv[2], Whisper::sample_rate);
  std::cout << format_transcript(whisper.transcribe(audio), TranscriptFormat::srt);
} catch (const Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
