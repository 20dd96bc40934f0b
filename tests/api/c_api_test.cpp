#include "warploom/c_api.h"

#include <cmath>
#include <nlohmann/json.hpp>
#include <thread>

#include "base/files.h"
#include "support/embedding.h"
#include "support/flux2.h"
#include "support/speech.h"
#include "support/video.h"
#include "support/vision.h"
#include "warploom/audio.h"

namespace warploom {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::string fixture(const std::string& name) { return test::source_path("tests/fixtures/" + name); }

nlohmann::json expected(const std::string& name) {
  return nlohmann::json::parse(read_text_file(fixture(name + "/expected/results.json")));
}

class CApi : public testing::Test {
 protected:
  /// What a call that must succeed gives. It is freed after the test.
  template <typename T, typename Function, typename... Arguments>
  T* get(Function function, Arguments... arguments) {
    T* result = nullptr;
    if (function(arguments..., &result) != WARPLOOM_OK) {
      throw std::runtime_error(warploom_last_error());
    }
    owned_.emplace_back(result, warploom_free);
    return result;
  }

  warploom_options* with(const std::vector<std::pair<const char*, std::string>>& values) {
    auto* options = get<warploom_options>(warploom_options_create);
    for (const auto& [key, value] : values) {
      EXPECT_EQ(warploom_options_add(options, key, value.c_str()), WARPLOOM_OK);
    }
    return options;
  }

  template <typename T, typename Function>
  T* open(Function function, const std::string& name, const warploom_options* options = nullptr) {
    return get<T>(function, fixture(name).c_str(), cpu(), options);
  }

  warploom_device* cpu() {
    return get<warploom_device>(warploom_device_open, "cpu", with({{"threads", "2"}}));
  }

  static void append(void* user, const char* text, size_t bytes) {
    static_cast<std::string*>(user)->append(text, bytes);
  }

  /// Cancels when the int that it is given has counted down.
  static int count_down(void* user, const char* /*task*/, double /*done*/, double /*total*/) {
    return --*static_cast<int*>(user) < 0 ? 1 : 0;
  }

 private:
  std::vector<std::shared_ptr<const void>> owned_;
};

TEST_F(CApi, AFailureHasAStatusAndACauseAndNoResult) {
  warploom_device* device = cpu();
  EXPECT_STREQ(warploom_device_name(device), "cpu");
  warploom_onnx* onnx = nullptr;
  const auto try_onnx = [&](const std::string& path) {
    return warploom_onnx_open(path.c_str(), cpu(), nullptr, &onnx);
  };
  EXPECT_EQ(try_onnx(fixture("missing.onnx")), WARPLOOM_NOT_FOUND);
  EXPECT_THAT(warploom_last_error(), HasSubstr("missing.onnx"));
  EXPECT_EQ(try_onnx(fixture("images/picture.png")), WARPLOOM_BAD_DATA);

  EXPECT_EQ(warploom_device_open("abacus", nullptr, &device), WARPLOOM_INVALID_ARGUMENT);
  EXPECT_EQ(device, nullptr);
  EXPECT_EQ(warploom_device_open(nullptr, nullptr, &device), WARPLOOM_INVALID_ARGUMENT);
  EXPECT_STREQ(warploom_last_error(), "'name' is null");
  EXPECT_EQ(warploom_device_open("cpu", nullptr, nullptr), WARPLOOM_INVALID_ARGUMENT);
  warploom_free(nullptr);
}

TEST_F(CApi, WrongOptionsAreNamed) {
  const auto refusal = [](const warploom_options* options) {
    warploom_device* device = nullptr;
    EXPECT_EQ(warploom_device_open("cpu", options, &device), WARPLOOM_INVALID_ARGUMENT);
    return std::string(warploom_last_error());
  };
  EXPECT_THAT(refusal(with({{"thread", "1"}})), HasSubstr("no option 'thread'; it takes threads"));
  EXPECT_THAT(refusal(with({{"threads", "1.5"}})), HasSubstr("not an integer"));
  EXPECT_THAT(refusal(with({{"threads", "99999999999"}})), HasSubstr("out of range"));
  EXPECT_THAT(refusal(with({{"strict", "yes"}})), HasSubstr("true or false"));
  warploom_options* twice = with({{"threads", "1"}, {"threads", "2"}});
  EXPECT_THAT(refusal(twice), HasSubstr("one value, not 2"));
  EXPECT_EQ(warploom_options_set(twice, "threads", "1"), WARPLOOM_OK);
  EXPECT_NE(get<warploom_device>(warploom_device_open, "cpu", twice), nullptr);
}

TEST_F(CApi, OnnxFollowsTheInputsThatDecideShapesAndBranches) {
  const auto* model = open<warploom_onnx>(warploom_onnx_open, "onnx/settings/model.onnx");
  EXPECT_STREQ(warploom_onnx_input_name(model, 1), "rate");
  EXPECT_EQ(warploom_onnx_input_name(model, 3), nullptr);

  const std::array<float, 4> x{1, 2, 3, 4};
  const std::int64_t four = 4, two = 2;
  std::int64_t rate = 0;
  std::array<std::int64_t, 2> shape{};
  std::array inputs{warploom_array{"x", "f32", 1, &four, x.data(), sizeof x},
                    warploom_array{"rate", "i64", 0, nullptr, &rate, sizeof rate},
                    warploom_array{"shape", "i64", 1, &two, shape.data(), sizeof shape}};
  for (const std::int64_t rows : {1, 2, 1}) {
    rate = rows == 1 ? 16000 : 3;
    shape = {rows, -1};
    const auto* outputs =
        get<warploom_outputs>(warploom_onnx_run, model, inputs.data(), inputs.size(), nullptr);
    ASSERT_EQ(outputs->count, 2);
    const warploom_array& y = outputs->arrays[0];
    EXPECT_THAT(std::vector(y.shape, y.shape + y.rank), ElementsAre(rows, 4 / rows));
    EXPECT_EQ(static_cast<const float*>(y.data)[3], rows == 1 ? 8 : 12);
    EXPECT_STREQ(outputs->arrays[1].name, "none");
  }

  inputs[0].bytes = 12;
  warploom_outputs* outputs = nullptr;
  EXPECT_EQ(warploom_onnx_run(model, inputs.data(), 3, nullptr, &outputs),
            WARPLOOM_INVALID_ARGUMENT);
  EXPECT_THAT(warploom_last_error(), HasSubstr("16 bytes, not 12"));
}

TEST_F(CApi, AFunctionHasPortsAndRunsAtAnySize) {
  const auto* function = open<warploom_function>(warploom_function_open, "pt2/encoder.pt2");
  const warploom_port* logits = warploom_function_output(function, 0);
  EXPECT_STREQ(logits->name, "logits");
  EXPECT_THAT(std::vector(logits->shape, logits->shape + logits->rank), ElementsAre(-1, -1, 20));
  EXPECT_STREQ(logits->size_names[1], warploom_function_input(function, 0)->size_names[1]);
  EXPECT_STREQ(warploom_function_input(function, 1)->dtype, "bool");
  EXPECT_EQ(warploom_function_input(function, 2), nullptr);

  for (std::int64_t tokens = 2; tokens < 30; ++tokens) {
    const std::array<std::int64_t, 2> shape{1, tokens};
    const std::vector<std::uint8_t> ones(tokens, 1);
    const std::array inputs{
        warploom_array{"ids", "u8", 2, shape.data(), ones.data(), ones.size()},
        warploom_array{"mask", "bool", 2, shape.data(), ones.data(), ones.size()}};
    const auto* outputs = get<warploom_outputs>(warploom_function_call, function, inputs.data(),
                                                inputs.size(), nullptr);
    EXPECT_EQ(outputs->arrays[0].shape[1], tokens);
  }
  EXPECT_LE(warploom_function_compilations(function), 3);
}

TEST_F(CApi, AFunctionKeepsItsBuffersUntilItIsReset) {
  const auto* function = open<warploom_function>(warploom_function_open, "pt2/average.pt2");
  const auto average = [&](float value) {
    const std::array x{value, value, value};
    const std::int64_t size = x.size();
    const warploom_array input{"x", "f32", 1, &size, x.data(), sizeof x};
    const auto* outputs =
        get<warploom_outputs>(warploom_function_call, function, &input, 1, nullptr);
    return *static_cast<const float*>(outputs->arrays[0].data);
  };
  EXPECT_EQ(average(3), 2);
  EXPECT_EQ(average(8), 4);
  EXPECT_EQ(warploom_function_reset(function), WARPLOOM_OK);
  EXPECT_EQ(average(3), 2);
}

TEST_F(CApi, WhisperTranscribesTheSample) {
  if (const auto why = test::real_whisper_unavailable()) GTEST_SKIP() << *why;
  const auto* model =
      get<warploom_whisper>(warploom_whisper_open, test::real_whisper, cpu(), nullptr);
  const std::string sample = test::source_path("samples/hello.flac");
  warploom_options* options = with({{"word_timestamps", "true"}, {"format", "vtt"}});
  std::string heard;
  warploom_options_on_text(options, append, &heard);
  const auto* transcript =
      get<warploom_transcript>(warploom_whisper_transcribe_file, model, sample.c_str(), options);
  EXPECT_THAT(test::words_of(transcript->text), HasSubstr("good morning this short recording"));
  EXPECT_EQ(test::words_of(heard), test::words_of(transcript->text));
  EXPECT_STREQ(transcript->language, "en");
  EXPECT_THAT(transcript->formatted, testing::StartsWith("WEBVTT"));
  ASSERT_GT(transcript->segment_count, 0);
  ASSERT_GT(transcript->segments[0]->word_count, 1);
  EXPECT_EQ(test::words_of(transcript->segments[0]->words[1]->text), "morning");
}

TEST_F(CApi, WhisperTakesAChannelATrackAndASubtitleLayout) {
  if (const auto why = test::real_whisper_unavailable()) GTEST_SKIP() << *why;
  const auto* model =
      get<warploom_whisper>(warploom_whisper_open, test::real_whisper, cpu(), nullptr);
  // Sun's format is the simplest: 8-bit stereo at 16 kHz, with speech on the right.
  std::string sound(".snd\0\0\0\x18\xFF\xFF\xFF\xFF\0\0\0\x02\0\0\x3E\x80\0\0\0\x02", 24);
  for (const float x : AudioReader(test::source_path("samples/hello.flac"), 16000).read_all()) {
    sound += {'\0', static_cast<char>(std::lround(127 * x))};
  }
  const test::TemporaryFolder folder;
  const std::string path = folder / "right.au";
  write_file(path, sound);
  const auto transcribe = [&](const warploom_options* options) {
    return get<warploom_transcript>(warploom_whisper_transcribe_file, model, path.c_str(), options);
  };

  EXPECT_EQ(transcribe(with({{"channel", "0"}}))->segment_count, 0);
  const auto* right = transcribe(with({{"track", "0"},
                                       {"channel", "1"},
                                       {"format", "srt"},
                                       {"max_line_width", "14"},
                                       {"max_line_count", "1"}}));
  ASSERT_GT(right->segment_count, 0);
  EXPECT_STREQ(right->segments[0]->language, "en");
  EXPECT_THAT(right->formatted, HasSubstr("orning"));
  EXPECT_THAT(right->formatted,
              testing::MatchesRegex("([0-9]+\n[0-9:,]+ --> [0-9:,]+\n[^\n]{1,14}\n\n)+"));

  for (const char* key : {"track", "channel"}) {
    warploom_transcript* none = nullptr;
    EXPECT_EQ(warploom_whisper_transcribe_file(model, path.c_str(), with({{key, "2"}}), &none),
              WARPLOOM_NOT_FOUND);
    EXPECT_THAT(warploom_last_error(), HasSubstr(std::string(key) + " 2"));
  }
}

TEST_F(CApi, WhisperStopsWhenProgressSaysSo) {
  const auto* model = open<warploom_whisper>(warploom_whisper_open, "whisper/multilingual");
  const Array noise = test::random_floats({8000}, 1, 0.1F);
  const float* samples = noise.values<float>().data();
  warploom_options* options = with({{"vad", "off"}, {"temperature", "0"}});
  int allowed = 0;
  warploom_options_on_progress(options, count_down, &allowed);
  warploom_transcript* none = nullptr;
  EXPECT_EQ(warploom_whisper_transcribe(model, samples, 8000, 8000, options, &none),
            WARPLOOM_CANCELLED);
  allowed = 1 << 30;
  const auto* transcript =
      get<warploom_transcript>(warploom_whisper_transcribe, model, samples, 8000, 8000, options);
  EXPECT_NEAR(transcript->duration, 1, 1e-3);

  warploom_options_set(options, "timestamps", "false");
  warploom_options_set(options, "batched", "true");
  const auto* untimed =
      get<warploom_transcript>(warploom_whisper_transcribe, model, samples, 4000, 8000, options);
  ASSERT_EQ(untimed->segment_count, 1);
  EXPECT_EQ(untimed->segments[0]->start, 0);
  warploom_options_set(options, "vad", fixture("absent.onnx").c_str());
  EXPECT_EQ(warploom_whisper_transcribe(model, samples, 8000, 8000, options, &none),
            WARPLOOM_NOT_FOUND);
}

TEST_F(CApi, ImagesKeepTheirAlphaIfAsked) {
  const test::TemporaryFolder folder;
  const std::string path = folder / "dot.webp";
  const std::array<std::uint8_t, 8> pixels{9, 80, 200, 128, 1, 2, 3, 255};
  const warploom_image dots{2, 1, 4, pixels.data()};
  ASSERT_EQ(warploom_image_write(path.c_str(), &dots, with({{"quality", "100"}})), WARPLOOM_OK);
  EXPECT_EQ(get<warploom_image>(warploom_image_read, path.c_str(), nullptr)->channels, 3);
  const auto* kept =
      get<warploom_image>(warploom_image_read, path.c_str(), with({{"keep_alpha", "true"}}));
  ASSERT_EQ(kept->channels, 4);
  EXPECT_TRUE(std::ranges::equal(std::span(kept->pixels, 8), pixels));
}

TEST_F(CApi, ChatsAboutAnImage) {
  const auto* model = open<warploom_decoder>(warploom_decoder_open, "vision/smolvlm");
  const auto* image =
      get<warploom_image>(warploom_image_read, test::vision_image("wide.png").c_str(), nullptr);
  const warploom_message message{"user", "What is it?"};
  const std::size_t owner = 0;
  const auto* reply = get<warploom_generation>(warploom_decoder_chat_with_images, model, &message,
                                               1, image, &owner, 1, with({{"max_tokens", "6"}}));
  EXPECT_EQ(nlohmann::json(std::vector(reply->tokens, reply->tokens + reply->token_count)),
            test::vision_cases()[0]["tokens"]);
}

TEST_F(CApi, DecoderMatchesTransformers) {
  const auto* model = open<warploom_decoder>(warploom_decoder_open, "decoder/chat");
  warploom_options* options =
      with({{"max_tokens", "24"}, {"temperature", "0"}, {"repetition_penalty", "1"}});
  std::string streamed;
  warploom_options_on_text(options, append, &streamed);
  const auto* raw = get<warploom_generation>(warploom_decoder_complete, model, "Hello", options);
  EXPECT_EQ(std::string(raw->text, raw->text_bytes),
            expected("decoder/chat")["raw"]["text"].get<std::string>());
  EXPECT_EQ(streamed, raw->text);
  EXPECT_STREQ(raw->finish, "max_tokens");

  const std::array messages{warploom_message{"system", "Be brief."},
                            warploom_message{"user", "Hello"}};
  const auto* reply =
      get<warploom_generation>(warploom_decoder_chat, model, messages.data(), 2, options);
  EXPECT_EQ(nlohmann::json(std::vector(reply->tokens, reply->tokens + reply->token_count)),
            expected("decoder/chat")["chat"]["tokens"]);
}

TEST_F(CApi, DecoderTakesSettingsAsClientsMeanThem) {
  const auto* model = open<warploom_decoder>(warploom_decoder_open, "decoder/chat");
  const auto complete = [&](const std::vector<std::pair<const char*, std::string>>& values) {
    return get<warploom_generation>(warploom_decoder_complete, model, "Hello", with(values));
  };
  const auto* stopped = complete({{"max_tokens", "-1"},
                                  {"top_k", "-1"},
                                  {"min_p", "1"},
                                  {"seed", "-1"},
                                  {"stop_token_ids", "76"}});
  EXPECT_STREQ(stopped->text, "\uFFFD22");
  EXPECT_NE(complete({{"max_tokens", "1"}})->seed, complete({{"max_tokens", "1"}})->seed);
  EXPECT_EQ(complete({{"max_tokens", "1"}, {"seed", "7"}})->seed, 7);

  const auto prompt_length = [&](const char* content) {
    const std::array messages{warploom_message{"assistant", content},
                              warploom_message{"user", "a"}};
    return get<warploom_generation>(warploom_decoder_chat, model, messages.data(), 2,
                                    with({{"max_tokens", "1"}}))
        ->prompt_token_count;
  };
  EXPECT_EQ(prompt_length(nullptr), prompt_length(""));
}

TEST_F(CApi, StreamedTextKeepsItsZeroBytes) {
  const auto* model = open<warploom_decoder>(warploom_decoder_open, "decoder/chat");
  std::string streamed, returned;
  for (int seed = 0; seed < 1000 && returned.find('\0') == returned.npos; ++seed) {
    const std::string number = std::to_string(seed);
    warploom_options* options =
        with({{"max_tokens", "30"}, {"temperature", "5"}, {"seed", number.c_str()}});
    warploom_options_on_text(options, append, &streamed);
    const auto* reply = get<warploom_generation>(warploom_decoder_complete, model, "a", options);
    returned.append(reply->text, reply->text_bytes);
  }
  EXPECT_THAT(returned, testing::Contains('\0'));
  EXPECT_EQ(streamed, returned);
}

TEST_F(CApi, CancelsFromAnotherThread) {
  const auto* model = open<warploom_decoder>(warploom_decoder_open, "decoder/chat");
  warploom_options* options = with({{"max_tokens", "24"}});
  const auto cancel = [](void* user, const char*, double done, double) {
    if (done == 1) std::thread(warploom_cancel, static_cast<warploom_options*>(user)).join();
    return 0;
  };
  warploom_options_on_progress(options, cancel, options);
  warploom_generation* none = nullptr;
  EXPECT_EQ(warploom_decoder_complete(model, "Hello", options, &none), WARPLOOM_CANCELLED);

  // Each thread has its own latest error.
  std::thread([] { warploom_options_create(nullptr); }).join();
  EXPECT_STREQ(warploom_last_error(), "cancelled");
  const warploom_options* fresh = with({{"max_tokens", "3"}, {"temperature", "0"}});
  EXPECT_EQ(get<warploom_generation>(warploom_decoder_complete, model, "Hello", fresh)->token_count,
            3);
}

TEST_F(CApi, Flux2MatchesDiffusersAfterACancelledCall) {
  const auto* model = open<warploom_flux2>(
      warploom_flux2_open, "flux2/klein",
      with({{"lora", fixture("flux2/lora/bfl.safetensors")}, {"lora_weight", "0.7"}}));
  warploom_options* options =
      with({{"width", "80"}, {"height", "48"}, {"steps", "3"}, {"seed", "5"}});
  int allowed = 2;
  warploom_options_on_progress(options, count_down, &allowed);
  warploom_image* none = nullptr;
  EXPECT_EQ(warploom_flux2_imagine(model, "fox", nullptr, 0, options, &none), WARPLOOM_CANCELLED);

  allowed = 1 << 30;
  const auto* image =
      get<warploom_image>(warploom_flux2_imagine, model, test::flux2_prompt, nullptr, 0, options);
  const test::TemporaryFolder folder;
  ASSERT_EQ(warploom_image_write((folder / "fox.png").c_str(), image, nullptr), WARPLOOM_OK);
  EXPECT_LE(test::largest_difference(read_image(folder / "fox.png"), test::flux2_image("lora")), 1);
}

TEST_F(CApi, Sam3MatchesTransformers) {
  const auto* model = open<warploom_sam3>(warploom_sam3_open, "sam3/published");
  const auto* photo =
      get<warploom_image>(warploom_image_read, fixture("sam3/photo.jpg").c_str(), nullptr);
  const auto* encoded = get<warploom_encoded_image>(warploom_sam3_encode, model, photo, nullptr);
  const nlohmann::json cases = expected("sam3/published")["photo"];
  const auto expect_best = [&](const warploom_objects* found, const std::string& name) {
    const nlohmann::json& best = cases[name]["objects"][0];
    ASSERT_GT(found->count, 0) << name;
    EXPECT_NEAR(found->objects[0]->score, best["score"].get<double>(), 1e-4) << name;
    EXPECT_NEAR(found->objects[0]->box.y1, best["box"][3].get<double>(), 0.01) << name;
    EXPECT_EQ(found->objects[0]->mask.width, photo->width);
  };
  const warploom_box box{47, 8, 85, 40};
  const std::array examples{warploom_example{box, 1}, warploom_example{{9, 30, 37, 62}, 0}};
  const std::array points{warploom_point{66, 24, 1}, warploom_point{20, 45, 0}};
  expect_best(get<warploom_objects>(warploom_sam3_detect, model, encoded, "shoe", examples.data(),
                                    2, with({{"threshold", "0.05"}})),
              "shoe with examples");
  expect_best(get<warploom_objects>(warploom_sam3_select, model, encoded, &box, points.data(), 2,
                                    with({{"multimask", "true"}})),
              "points and box");
}

TEST_F(CApi, TracksAVideoAndPushedFrames) {
  const auto* model = open<warploom_sam3>(warploom_sam3_open, "video/sam3");
  const auto expect_as = [](const warploom_objects* found, const nlohmann::json& frame) {
    ASSERT_EQ(found->count, frame["objects"].size());
    for (std::size_t i = 0; i < found->count; ++i) {
      EXPECT_EQ(found->objects[i]->id, frame["objects"][i]["id"]);
      EXPECT_NEAR(found->objects[i]->score, frame["objects"][i]["score"].get<double>(), 1e-4);
    }
  };
  auto* tracking =
      get<warploom_tracking>(warploom_sam3_track, model, fixture("video/clip").c_str(), nullptr, 0,
                             with({{"text", "shoe"}, {"text", "the red person"}}));
  const auto next = [&] {
    return get<warploom_tracked_frame>(warploom_tracking_next, tracking, nullptr);
  };
  for (const nlohmann::json& frame : test::tracked_by_transformers("phrases"))
    expect_as(next()->objects, frame);
  EXPECT_EQ(next(), nullptr);

  auto* tracker = get<warploom_tracker>(warploom_sam3_tracker, model, nullptr);
  const auto push = [&](const std::string& name) {
    const auto* image = get<warploom_image>(warploom_image_read, fixture(name).c_str(), nullptr);
    return get<warploom_objects>(
        warploom_tracker_push, tracker,
        get<warploom_encoded_image>(warploom_sam3_encode, model, image, nullptr), nullptr);
  };
  EXPECT_EQ(push("video/clip/0.png")->count, 0);
  const warploom_point point{7, 11, 1};
  nlohmann::json first = test::tracked_by_transformers("sam3")[0];
  std::erase_if(first["objects"].get_ref<nlohmann::json::array_t&>(),
                [](const nlohmann::json& object) { return object["id"] != 0; });
  expect_as(get<warploom_objects>(warploom_tracker_prompt, tracker, 0, nullptr, &point, 1, nullptr),
            first);
  EXPECT_EQ(warploom_tracker_remove(tracker, 0), WARPLOOM_OK);
  EXPECT_EQ(warploom_tracker_remove(tracker, 0), WARPLOOM_INVALID_ARGUMENT);
}

TEST_F(CApi, EmbedsAndReranks) {
  const std::array texts{"", "a"};
  const auto* embedded = get<warploom_embeddings>(
      warploom_embedder_embed, open<warploom_embedder>(warploom_embedder_open, "embedding/bert"),
      texts.data(), texts.size(), with({{"prompt_name", "query"}}));
  ASSERT_EQ(embedded->count * embedded->dimensions, 2 * 21);
  EXPECT_NEAR(embedded->vectors[21], test::embedding_expected("bert")["queries"][4][0], 1e-5);

  const nlohmann::json known = test::embedding_expected("bert_reranker");
  const auto* ranking = get<warploom_ranking>(
      warploom_reranker_rerank,
      open<warploom_reranker>(warploom_reranker_open, "embedding/bert_reranker"),
      "What are they weaving?", texts.data(), texts.size(), nullptr);
  ASSERT_EQ(ranking->count, 2);
  EXPECT_NEAR(ranking->scores[ranking->indices[0] == 1 ? 0 : 1], known["scores"][0][3], 1e-5);
}

}  // namespace
}  // namespace warploom
