#pragma once

// Warploom for C99, and for every language that can call it. See docs/guides/library.md.
//
// - Text is UTF-8. Pointers may not be null, unless a comment says so; `options` always may.
// - What a call returns through its last parameter is the caller's, to give to warploom_free. If
//   the call fails, that is null. Handles may be freed in any order.
// - Only the library makes the structs marked "grows", so later versions can add to their ends.
// - Models, devices and results may be used from several threads at once.

// NOLINTBEGIN(modernize-use-using, readability-identifier-naming)

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/// Later versions may add failures.
typedef enum warploom_status {
  WARPLOOM_OK = 0,
  WARPLOOM_CANCELLED = 1,
  WARPLOOM_INVALID_ARGUMENT = 2,  ///< The caller broke a rule of the call.
  WARPLOOM_NOT_FOUND = 3,         ///< A file, model or weight does not exist.
  WARPLOOM_BAD_DATA = 4,          ///< A file is damaged or of the wrong kind.
  WARPLOOM_UNSUPPORTED = 5,       ///< The input is valid, and Warploom does not handle it.
  WARPLOOM_IO_ERROR = 6,
  WARPLOOM_NETWORK_ERROR = 7,
  WARPLOOM_DEVICE_ERROR = 8,
  WARPLOOM_OUT_OF_MEMORY = 9,
  WARPLOOM_INTERNAL_ERROR = 10
} warploom_status;

/// Such as "0.1.0".
const char* warploom_version(void);

/// The cause of this thread's latest failure. It lasts until the next.
const char* warploom_last_error(void);

/// Frees any handle or result, with all that it points to. Null is ignored.
void warploom_free(const void* object);

// ---- Options ----

/// Settings and callbacks. Several calls may share them, but they may not be changed meanwhile.
typedef struct warploom_options warploom_options;

warploom_status warploom_options_create(warploom_options** options);

/// Values are text: "de", "5", "0.5", "true". Each call lists the keys that it takes, and refuses
/// others. `set` replaces a key's values; `add` gives one more to a key that is marked "...".
warploom_status warploom_options_set(warploom_options* options, const char* key, const char* value);
warploom_status warploom_options_add(warploom_options* options, const char* key, const char* value);

/// Runs on the calling thread. `total` is 0 if unknown. A result other than 0 cancels the call.
typedef int (*warploom_progress_callback)(void* user, const char* task, double done, double total);
/// `text` is followed by a zero byte, and may contain others; `bytes` is its length.
typedef void (*warploom_text_callback)(void* user, const char* text, size_t bytes);

/// A null callback removes it.
warploom_status warploom_options_on_progress(warploom_options* options,
                                             warploom_progress_callback callback, void* user);

/// Gets each segment of a transcript, or each piece of a reply, on the calling thread.
warploom_status warploom_options_on_text(warploom_options* options, warploom_text_callback callback,
                                         void* user);

/// A device or model that is opened with it keeps it, and may call it later, from any thread.
warploom_status warploom_options_on_warning(warploom_options* options,
                                            warploom_text_callback callback, void* user);

/// Makes the calls that use these options, now and later, end with WARPLOOM_CANCELLED at their next
/// step. The model stays usable. It may be called from any thread, or from a signal handler.
void warploom_cancel(warploom_options* options);

// ---- Devices ----

typedef struct warploom_device warploom_device;

/// `name` is "auto", "cpu", "cuda[:N]" or "vulkan[:N]". Keys: threads, cache_dir, strict,
/// gpu_memory (in bytes).
warploom_status warploom_device_open(const char* name, const warploom_options* options,
                                     warploom_device** device);

/// What was opened, such as "cuda:0".
const char* warploom_device_name(const warploom_device* device);

// Below, `model` is a hub id, a folder or a file. A pipeline takes null for its default model, and
// the keys precision (auto, f32, f16 or bf16) and quantize (such as q8_0).

// ---- Your own models: .onnx and .pt2 files ----

/// Dense and row-major, in host memory.
typedef struct warploom_array {
  const char* name;
  const char* dtype;  ///< "f64", "f32", "f16", "bf16", "i8" to "i64", "u8" to "u64", or "bool".
  size_t rank;
  const int64_t* shape;
  const void* data;
  size_t bytes;
} warploom_array;

/// Grows.
typedef struct warploom_outputs {
  size_t count;
  const warploom_array* arrays;  ///< In the order of the file.
} warploom_outputs;

/// Grows.
typedef struct warploom_port {
  const char* name;
  const char* dtype;
  int rank;              ///< -1 if the file does not say.
  const int64_t* shape;  ///< -1 where the inputs decide.
  /// For each axis, its name in the file, such as "batch_size", or "".
  const char* const* size_names;
} warploom_port;

/// A graph that is optimised once, and called at any sizes.
typedef struct warploom_onnx warploom_function;

/// Keys: precision, quantize.
warploom_status warploom_function_open(const char* model, const warploom_device* device,
                                       const warploom_options* options,
                                       warploom_function** function);

/// Null past the last. A port lasts as long as its function.
const warploom_port* warploom_function_input(const warploom_function* function, size_t index);
const warploom_port* warploom_function_output(const warploom_function* function, size_t index);

/// Compiles at the first call, and once more for all sizes when they change. No keys.
warploom_status warploom_function_call(const warploom_function* function,
                                       const warploom_array* inputs, size_t count,
                                       const warploom_options* options, warploom_outputs** outputs);

/// A function keeps the buffers that its calls update. This gives them the file's values again.
warploom_status warploom_function_reset(const warploom_function* function);

/// How often it has compiled a program or read one from the cache.
size_t warploom_function_compilations(const warploom_function* function);

// The same, by the name of that format.
typedef struct warploom_onnx warploom_onnx;
warploom_status warploom_onnx_open(const char* model, const warploom_device* device,
                                   const warploom_options* options, warploom_onnx** onnx);
const char* warploom_onnx_input_name(const warploom_onnx* onnx, size_t index);
warploom_status warploom_onnx_run(const warploom_onnx* onnx, const warploom_array* inputs,
                                  size_t count, const warploom_options* options,
                                  warploom_outputs** outputs);

// ---- Speech to text ----

/// Grows. Times are in seconds.
typedef struct warploom_word {
  const char* text;
  double start, end, probability;
} warploom_word;

/// Grows.
typedef struct warploom_segment {
  const char* text;
  double start, end;
  size_t word_count;
  const warploom_word* const* words;
  const char* language;
} warploom_segment;

/// Grows.
typedef struct warploom_transcript {
  const char* text;
  const char* language;
  double duration;
  size_t segment_count;
  const warploom_segment* const* segments;
  const char* formatted;  ///< The whole file, as the key `format` asks; by default, "txt".
} warploom_transcript;

typedef struct warploom_whisper warploom_whisper;

/// `model` may also be a short name, such as "base" or "turbo". Further keys: batch.
warploom_status warploom_whisper_open(const char* model, const warploom_device* device,
                                      const warploom_options* options, warploom_whisper** whisper);

/// Keys: language, task (transcribe or translate), beam_size, temperature..., timestamps,
/// word_timestamps, condition_on_previous_text, initial_prompt, hotwords, start, end, batched,
/// seed, vad (auto, silero, builtin, off or a file), format (txt, srt, vtt, tsv or json),
/// max_line_width, max_line_count, and for a file track and channel (from 0). With srt and vtt,
/// word_timestamps is on unless it is set.
warploom_status warploom_whisper_transcribe_file(const warploom_whisper* whisper, const char* path,
                                                 const warploom_options* options,
                                                 warploom_transcript** transcript);

/// The same, for mono samples in [-1, 1] at any rate.
warploom_status warploom_whisper_transcribe(const warploom_whisper* whisper, const float* samples,
                                            size_t count, int rate, const warploom_options* options,
                                            warploom_transcript** transcript);

// ---- Text generation ----

/// Rows of 8-bit pixels, without padding: grey, grey and alpha, RGB or RGBA.
typedef struct warploom_image {
  int width, height, channels;
  const uint8_t* pixels;
} warploom_image;

typedef struct warploom_message {
  const char* role;     ///< "system", "user" or "assistant".
  const char* content;  ///< The assistant's may be null.
} warploom_message;

/// Grows.
typedef struct warploom_generation {
  const char* text;
  size_t text_bytes;   ///< A model may write a zero byte.
  const char* finish;  ///< Why it ended, as in the command's JSON.
  size_t prompt_token_count;
  size_t token_count;
  const int32_t* tokens;
  uint64_t seed;  ///< The one that was used.
} warploom_generation;

typedef struct warploom_decoder warploom_decoder;

/// Further keys: context, batch, reproducible, draft (a model, "ngram" or "none"), cache_memory (in
/// bytes), quantize_cache, mmproj (the image encoder of a GGUF model).
warploom_status warploom_decoder_open(const char* model, const warploom_device* device,
                                      const warploom_options* options, warploom_decoder** decoder);

/// Keys: max_tokens, min_tokens, temperature, top_k, top_p, min_p, repetition_penalty,
/// presence_penalty, frequency_penalty, seed (a fresh one if it is absent or -1), stop...,
/// stop_token_ids..., and one of json_schema, regex and grammar.
warploom_status warploom_decoder_complete(const warploom_decoder* decoder, const char* text,
                                          const warploom_options* options,
                                          warploom_generation** generation);

/// The assistant's next message. Further keys: thinking.
warploom_status warploom_decoder_chat(const warploom_decoder* decoder,
                                      const warploom_message* messages, size_t count,
                                      const warploom_options* options,
                                      warploom_generation** generation);

/// The same, with images. Each goes before the text of the message whose index `owners` gives it.
warploom_status warploom_decoder_chat_with_images(const warploom_decoder* decoder,
                                                  const warploom_message* messages, size_t count,
                                                  const warploom_image* images,
                                                  const size_t* owners, size_t image_count,
                                                  const warploom_options* options,
                                                  warploom_generation** generation);

// ---- Embeddings and reranking ----

/// Grows.
typedef struct warploom_embeddings {
  size_t count, dimensions;
  const float* vectors;  ///< One after another.
  int64_t tokens;        ///< That the model read, in all.
} warploom_embeddings;

/// Grows. Both lists have the best document first.
typedef struct warploom_ranking {
  size_t count;
  const size_t* indices;
  const double* scores;
} warploom_ranking;

typedef struct warploom_embedder warploom_embedder;
typedef struct warploom_reranker warploom_reranker;

/// Further keys, of both: context, batch.
warploom_status warploom_embedder_open(const char* model, const warploom_device* device,
                                       const warploom_options* options,
                                       warploom_embedder** embedder);
warploom_status warploom_reranker_open(const char* model, const warploom_device* device,
                                       const warploom_options* options,
                                       warploom_reranker** reranker);

/// Keys: prompt_name, prompt, dimensions, normalize, truncate.
warploom_status warploom_embedder_embed(const warploom_embedder* embedder, const char* const* texts,
                                        size_t count, const warploom_options* options,
                                        warploom_embeddings** embeddings);

/// Keys: truncate.
warploom_status warploom_reranker_rerank(const warploom_reranker* reranker, const char* query,
                                         const char* const* documents, size_t count,
                                         const warploom_options* options,
                                         warploom_ranking** ranking);

// ---- Images ----

/// A JPEG, PNG, WebP, HEIC, AVIF, TIFF, GIF or BMP file, as upright sRGB.
/// Keys: keep_alpha, max_pixels.
warploom_status warploom_image_read(const char* path, const warploom_options* options,
                                    warploom_image** image);

/// Atomically, in the format that the extension names. Keys: quality.
warploom_status warploom_image_write(const char* path, const warploom_image* image,
                                     const warploom_options* options);

typedef struct warploom_flux2 warploom_flux2;

/// Further keys: lora..., lora_weight... (one for each lora, or none), text_encoder, vae, variant,
/// memory_limit.
warploom_status warploom_flux2_open(const char* model, const warploom_device* device,
                                    const warploom_options* options, warploom_flux2** flux2);

/// `references` are the `count` images to edit, and may be null if there are none.
/// Keys: width, height, steps, guidance, negative_prompt, seed (-1 for a fresh one).
warploom_status warploom_flux2_imagine(const warploom_flux2* flux2, const char* prompt,
                                       const warploom_image* references, size_t count,
                                       const warploom_options* options, warploom_image** image);

// ---- Segmentation ----

/// Prompts are in pixels. `positive` is 0 for what is not wanted.
typedef struct warploom_point {
  double x, y;
  int positive;
} warploom_point;

typedef struct warploom_box {
  double x0, y0, x1, y1;
} warploom_box;

typedef struct warploom_example {
  warploom_box box;
  int positive;
} warploom_example;

/// Grows.
typedef struct warploom_object {
  const char* label;
  double score;
  warploom_box box;
  warploom_image mask;  ///< Grey: 255 inside and 0 outside.
  int id;  ///< In a video, the same in every frame. In an image, its place in the list.
} warploom_object;

/// Grows.
typedef struct warploom_objects {
  size_t count;
  const warploom_object* const* objects;  ///< Best first; in a video, by their ids.
} warploom_objects;

typedef struct warploom_sam3 warploom_sam3;
typedef struct warploom_encoded_image warploom_encoded_image;

warploom_status warploom_sam3_open(const char* model, const warploom_device* device,
                                   const warploom_options* options, warploom_sam3** sam3);

/// Nearly all of the work. Prompting the result is cheap. No keys.
warploom_status warploom_sam3_encode(const warploom_sam3* sam3, const warploom_image* image,
                                     const warploom_options* options,
                                     warploom_encoded_image** encoded);

/// Every object of a kind, shown by a phrase, `count` examples or both. Either may be null.
/// Keys: threshold, max_objects.
warploom_status warploom_sam3_detect(const warploom_sam3* sam3,
                                     const warploom_encoded_image* encoded, const char* phrase,
                                     const warploom_example* examples, size_t count,
                                     const warploom_options* options, warploom_objects** objects);

/// One object, shown by a box, `count` points or both. Either may be null. Keys: multimask.
warploom_status warploom_sam3_select(const warploom_sam3* sam3,
                                     const warploom_encoded_image* encoded, const warploom_box* box,
                                     const warploom_point* points, size_t count,
                                     const warploom_options* options, warploom_objects** objects);

// ---- Tracking through video ----

/// Shows an object in one frame, by a box, `count` points or both. Either may be null.
typedef struct warploom_video_prompt {
  int id;
  int64_t frame;
  const warploom_box* box;
  const warploom_point* points;
  size_t count;
} warploom_video_prompt;

/// Grows.
typedef struct warploom_tracked_frame {
  int64_t index;
  double time;  ///< In seconds.
  warploom_image image;
  const warploom_objects* objects;  ///< Those that are in view.
} warploom_tracked_frame;

/// Calls on one of these take turns.
typedef struct warploom_tracking warploom_tracking;
typedef struct warploom_tracker warploom_tracker;

/// Prepares to follow objects through a video file or a folder of frames. They are shown by `count`
/// prompts, or else by phrases. Warnings about the file may come on another thread.
/// Keys: text..., frame (where the phrases start), threshold, max_objects, direction, fps.
warploom_status warploom_sam3_track(const warploom_sam3* sam3, const char* video,
                                    const warploom_video_prompt* prompts, size_t count,
                                    const warploom_options* options, warploom_tracking** tracking);

/// Every frame in turn, and then null. No keys.
warploom_status warploom_tracking_next(warploom_tracking* tracking, const warploom_options* options,
                                       warploom_tracked_frame** frame);

/// For frames that you push. Keys: text..., threshold, max_objects.
warploom_status warploom_sam3_tracker(const warploom_sam3* sam3, const warploom_options* options,
                                      warploom_tracker** tracker);

/// The objects in the next frame. No keys.
warploom_status warploom_tracker_push(warploom_tracker* tracker,
                                      const warploom_encoded_image* frame,
                                      const warploom_options* options, warploom_objects** objects);

/// Starts or corrects an object in the latest frame, and gives that frame's objects again. No keys.
warploom_status warploom_tracker_prompt(warploom_tracker* tracker, int id, const warploom_box* box,
                                        const warploom_point* points, size_t count,
                                        const warploom_options* options,
                                        warploom_objects** objects);

warploom_status warploom_tracker_remove(warploom_tracker* tracker, int id);

#ifdef __cplusplus
}
#endif

// NOLINTEND(modernize-use-using, readability-identifier-naming)
