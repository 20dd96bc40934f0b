#include "capi/call.h"

using namespace warploom;
using namespace warploom::capi;

warploom_status warploom_options_create(warploom_options** options) {
  return produce(options, [] { return Arena().release<warploom_options>(); });
}

warploom_status warploom_options_set(warploom_options* options, const char* key,
                                     const char* value) {
  return guarded([&] {
    required(options, "options").values[required_text(key, "key")] = {
        required_text(value, "value")};
  });
}

warploom_status warploom_options_add(warploom_options* options, const char* key,
                                     const char* value) {
  return guarded([&] {
    std::string text = required_text(value, "value");
    required(options, "options").values[required_text(key, "key")].push_back(std::move(text));
  });
}

warploom_status warploom_options_on_progress(warploom_options* options,
                                             warploom_progress_callback callback, void* user) {
  return guarded([&] { required(options, "options").on_progress = {callback, user}; });
}

warploom_status warploom_options_on_text(warploom_options* options, warploom_text_callback callback,
                                         void* user) {
  return guarded([&] { required(options, "options").on_text = {callback, user}; });
}

warploom_status warploom_options_on_warning(warploom_options* options,
                                            warploom_text_callback callback, void* user) {
  return guarded([&] { required(options, "options").on_warning = {callback, user}; });
}

void warploom_cancel(warploom_options* options) {
  if (options != nullptr) options->cancelled = true;
}
