// Prints the speech in a file, with its progress. Ctrl-C cancels.

#include <signal.h>
#include <stdio.h>
#include <warploom/c_api.h>

static warploom_options* options;

static void interrupt(int number) {
  (void)number;
  warploom_cancel(options);  // NOLINT(bugprone-signal-handler): it only sets an atomic flag.
}

static int show_progress(void* stream, const char* task, double done, double total) {
  fprintf(stream, "%s: %.0f of %.0f\r", task, done, total);
  return 0;
}

int main(int argc, char** argv) {
  if (argc != 3) {
    fputs("usage: transcribe_c MODEL AUDIO\n", stderr);
    return 2;
  }
  warploom_device* device = NULL;
  warploom_whisper* whisper = NULL;
  warploom_transcript* transcript = NULL;

  warploom_status status = warploom_options_create(&options);
  signal(SIGINT, interrupt);
  if (!status) status = warploom_options_on_progress(options, show_progress, stderr);
  if (!status) status = warploom_device_open("auto", NULL, &device);
  if (!status) status = warploom_whisper_open(argv[1], device, options, &whisper);
  if (!status) status = warploom_options_set(options, "beam_size", "2");
  if (!status) status = warploom_whisper_transcribe_file(whisper, argv[2], options, &transcript);
  signal(SIGINT, SIG_DFL);

  if (status) {
    fprintf(stderr, "\n%s\n", warploom_last_error());
  } else {
    fputc('\n', stderr);
    puts(transcript->text);
  }
  warploom_free(transcript);
  warploom_free(whisper);
  warploom_free(device);
  warploom_free(options);
  return status ? 1 : 0;
}
