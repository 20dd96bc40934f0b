// From prompts to pixels, against diffusers' pipelines.

#include <cmath>
#include <future>
#include <stdexcept>

#include "models/flux2/prompts.h"
#include "models/flux2/request.h"
#include "models/flux2/source.h"
#include "runtime/memory_need.h"
#include "support/devices.h"
#include "support/flux2.h"
#include "support/speech.h"
#include "warploom/error.h"
#include "warploom/flux2.h"
#include "warploom/gguf.h"

namespace warploom {
namespace {

using test::error_of;
using test::flux2_fixture;
using test::flux2_image;
using test::flux2_prompt;
using test::largest_difference;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class Flux2Pipeline : public testing::TestWithParam<std::string> {
 protected:
  Flux2 open(const std::string& fixture, Flux2Options loading = {}) {
    loading.precision = Precision::f32;
    loading.reporter = options.reporter;
    return {Checkpoint(flux2_fixture(fixture)), device, loading};
  }

  Image make(const Flux2& model) const { return model.imagine(flux2_prompt, options).at(0).image; }

  int distance(const Flux2& model, const std::string& expected) const {
    return largest_difference(make(model), flux2_image(expected));
  }

  static flux2::Vae vae() {
    const flux2::Part part = flux2::open_vae(Checkpoint(flux2_fixture("klein")));
    return {flux2::VaeConfig(part.config), part.weights};
  }

  std::size_t need_of(const Graph& graph) const {
    return runtime::memory_need(graph, device, compiling);
  }

  /// Makes an image, and counts the tiles of `task`.
  Image make_counting(std::size_t memory_limit, std::string_view task, double& tiles) {
    options.reporter.on_progress = [&](const Progress& progress) {
      if (progress.task == task) tiles = progress.total;
    };
    return make(open("klein", {.memory_limit = memory_limit}));
  }

  const CompileOptions compiling = CompileOptions::profile("diffusion", Precision::f32);
  const Device device{GetParam(), {.strict = true}};
  std::vector<std::string> warnings;
  ImagineOptions options{
      .width = 80,
      .height = 48,
      .steps = 3,
      .seed = 5,
      .reporter = {.on_warning = [this](std::string_view text) { warnings.emplace_back(text); }}};
  const std::vector<Image> references = {flux2_image("reference_0"), flux2_image("reference_1")};
};

INSTANTIATE_TEST_SUITE_P(On, Flux2Pipeline, testing::ValuesIn(test::usable_devices()),
                         test::device_label);

TEST_P(Flux2Pipeline, TextToImageMatchesDiffusers) {
  const Flux2 model = open("klein");
  EXPECT_LE(distance(model, "seeded"), 1);
  EXPECT_THAT(warnings, IsEmpty());

  std::string long_prompt;
  for (int i = 0; i < 200; ++i) long_prompt += "fox ";
  EXPECT_LE(
      largest_difference(model.imagine(long_prompt, options)[0].image, flux2_image("long_prompt")),
      1);
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("only the first 512")));

  options.width = options.height = 0;
  options.latents = test::flux2_expected("latents");
  EXPECT_LE(distance(model, "from_latents"), 1);
}

TEST_P(Flux2Pipeline, EditingMatchesDiffusers) {
  options.references = references;
  EXPECT_LE(distance(open("klein", {.variant = "kv"}), "kv"), 1);
  EXPECT_GT(distance(open("klein"), "kv"), 4);
  options.width = options.height = 0;
  EXPECT_LE(distance(open("klein"), "edited"), 1);
}

TEST_P(Flux2Pipeline, GuidanceMatchesDiffusers) {
  const Flux2 base = open("klein", {.variant = "base"});
  options.references = {references[1]};
  EXPECT_LE(distance(base, "base"), 1);
  options.references.clear();
  options.guidance = 2.5;
  options.negative_prompt = "blurry";
  EXPECT_LE(distance(base, "negative"), 1);
  EXPECT_THAT(warnings, IsEmpty());

  EXPECT_LE(distance(open("klein"), "seeded"), 1);
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("distilled"), HasSubstr("negative prompt")));
}

TEST_P(Flux2Pipeline, AGuidanceBelowOneIsReported) {
  options.guidance = 0.5;
  for (const char* variant : {"distilled", "base"}) {
    EXPECT_EQ(open("klein", {.variant = variant}).imagine("fox", options).at(0).guidance, 1);
  }
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("built in"), HasSubstr("below 1")));
}

TEST_P(Flux2Pipeline, DevMatchesDiffusers) {
  options.references = {references[0]};
  const Picture picture = open("dev").imagine(flux2_prompt + std::string("[IMG]"), options)[0];
  EXPECT_LE(largest_difference(picture.image, flux2_image("dev")), 1);
  EXPECT_EQ(picture.guidance, 4);
  open("dev", {.variant = "base"});
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("ignores them")));
}

TEST_P(Flux2Pipeline, ALoraMatchesDiffusersInEveryNaming) {
  for (const std::string naming : {"diffusers", "kohya", "bfl"}) {
    const Lora lora{flux2_fixture("lora/" + naming + ".safetensors"), 0.7};
    EXPECT_LE(distance(open("klein", {.loras = {lora}}), "lora"), 1) << naming;
  }
}

TEST_P(Flux2Pipeline, PartsMayComeFromSeparateFiles) {
  EXPECT_THAT(error_of([&] { open("single/bfl.safetensors"); }), HasSubstr("--text-encoder"));
  Flux2Options parts{.text_encoder = Checkpoint(flux2_fixture("klein")),
                     .vae = Checkpoint(flux2_fixture("single/ae/ae.safetensors"))};
  EXPECT_THAT(error_of([&] { open("single/bfl.safetensors", parts); }), HasSubstr("--variant"));
  parts.variant = "distilled";
  EXPECT_LE(distance(open("single/bfl.safetensors", parts), "seeded"), 1);

  const test::TemporaryFolder folder;
  for (const char* part : {"klein/text_encoder", "klein/tokenizer"}) {
    std::filesystem::copy(flux2_fixture(part), folder.path());
  }
  save_gguf(Checkpoint(folder.path()), folder / "qwen3.gguf", {DType::f32});
  parts.text_encoder = Checkpoint(folder / "qwen3.gguf");
  EXPECT_LE(distance(open("single/bfl.safetensors", parts), "seeded"), 1);
}

TEST_P(Flux2Pipeline, EachOfSeveralImagesIsThatOfItsSeed) {
  const Flux2 model = open("klein");
  options.seed = 4;
  options.count = 2;
  const std::vector<Picture> pictures = model.imagine(flux2_prompt, options);
  ASSERT_EQ(pictures.size(), 2);
  EXPECT_EQ(pictures[1].seed, 5);
  EXPECT_LE(largest_difference(pictures[1].image, flux2_image("seeded")), 1);
  EXPECT_GT(largest_difference(pictures[0].image, flux2_image("seeded")), 50);
}

TEST_P(Flux2Pipeline, AnySizeIsCutFromTheNextWholeOne) {
  options.width = 71;
  options.height = 40;
  const Image expected(flux2::crop(flux2_image("seeded").array(), {4, 4}, {40, 71}));
  EXPECT_LE(largest_difference(make(open("klein")), expected), 1);
}

TEST_P(Flux2Pipeline, ACallCanBeCancelledAndThreadsCanShareTheModel) {
  const Flux2 model = open("klein");
  std::vector<double> steps;
  ImagineOptions cancelling = options;
  cancelling.reporter.on_progress = [&](const Progress& progress) {
    if (progress.unit != "steps") return;
    steps.push_back(progress.done);
    if (progress.done == 2) throw Error(ErrorKind::invalid_argument, "enough");
  };
  EXPECT_EQ(error_of([&] { model.imagine("other", cancelling); }), "enough");
  EXPECT_THAT(steps, ElementsAre(0, 1, 2));

  auto other = std::async(std::launch::async, [&] {
    model.imagine("other", {.width = 32, .height = 16, .steps = 1});
    return distance(model, "seeded");
  });
  EXPECT_LE(distance(model, "seeded"), 1);
  EXPECT_LE(other.get(), 1);
}

TEST_P(Flux2Pipeline, ACancelledCallUnloadsWhatIsNotToBeKept) {
  const Checkpoint model(flux2_fixture("klein")), text = model.part("text_encoder");
  const flux2::Part denoiser = flux2::open_denoiser(model);
  const flux2::DenoiserConfig config(denoiser.config);
  flux2::Engine engine(
      {flux2::TextEncoder(text.config(), text.weights()), {config, denoiser.weights}, std::nullopt},
      device, {.precision = Precision::f32, .keep_loaded = false});
  const flux2::PromptLayout lay_out(model.part("tokenizer"), flux2::TextFamily::qwen);
  const flux2::Job job{
      .layout = {.image = {3, 5}},
      .prompts = lay_out({flux2_prompt}, {}),
      .sigmas = {1, 0},
      .noise = [&](std::int64_t) { return flux2::normal_noise({config.in_channels, 3, 5}, 0); }};
  options.reporter.on_progress = [](const Progress& progress) {
    if (progress.done == 1) throw Error(ErrorKind::invalid_argument, "enough");
  };
  EXPECT_EQ(error_of([&] { engine.run(job, options.reporter); }), "enough");
  EXPECT_THROW(engine.profile(flux2::Engine::denoiser, 1), std::out_of_range);
}

TEST_P(Flux2Pipeline, LittleMemoryMeansTurnsThenTilesThenAnError) {
  options.width = 320;
  options.height = 192;
  options.steps = 1;
  const Image whole = make(open("klein"));
  const std::size_t need = need_of(flux2::decoder_of(vae()).graph(12, 20));

  double tiles = 0;
  EXPECT_EQ(largest_difference(make_counting(need, "decoding", tiles), whole), 0);
  EXPECT_EQ(tiles, 0);
  EXPECT_LE(largest_difference(make_counting(need - 1, "decoding", tiles), whole), 1);
  EXPECT_GT(tiles, 1);
  EXPECT_THAT(warnings, IsEmpty());

  options.reporter.on_progress = [](const Progress&) { ADD_FAILURE() << "work has begun"; };
  EXPECT_THAT(error_of([&] { make(open("klein", {.memory_limit = 100'000})); }),
              AllOf(HasSubstr("the denoiser needs"), HasSubstr("--quantize")));
}

TEST_P(Flux2Pipeline, ARequestThatDoesNotFitSaysWhatItNeedsAndTheNextWorks) {
  const Flux2 model = open("klein", {.memory_limit = 6 << 20});
  EXPECT_THAT(error_of([&] { model.imagine("fox", {.width = 4096, .height = 4096}); }),
              testing::ContainsRegex("needs [0-9.]+ MiB on .*, where 6.0 MiB may be used"));
  EXPECT_LE(distance(model, "seeded"), 1);
}

TEST_P(Flux2Pipeline, ALargeReferenceIsEncodedInTiles) {
  options.references = {resize(references[0], 384, 256, ResizeFilter::lanczos)};
  options.steps = 1;
  const Image whole = make(open("klein"));
  const std::size_t need = need_of(flux2::encoder_of(vae()).graph(16, 24));
  double tiles = 0;
  EXPECT_LE(largest_difference(make_counting(need - 1, "encoding a reference", tiles), whole), 1);
  EXPECT_GT(tiles, 1);
}

TEST_P(Flux2Pipeline, TheVaeInTilesGivesWhatItDoesInOnePiece) {
  if (test::is_software(GetParam())) GTEST_SKIP() << "a software driver compiles too slowly";
  const flux2::Grid tokens{7, 29};
  const auto error_within = [&](const flux2::Coder& coder, const Array& given, std::size_t budget) {
    // Nothing fits, so that all tiles are the smallest, and the budget only says which maps are
    // kept.
    const flux2::TiledVae tiled(coder, tokens, budget, [&](const Graph&) { return budget + 1; });
    std::optional<Context> context;
    const auto load = [&](const Graph& graph) -> Context& {
      return context.emplace(Executable(graph, device, compiling));
    };
    const Executable whole(coder.graph(tokens.rows, tokens.columns), device, compiling);
    return test::relative_error(tiled.run(given, load, &Context::run, {}, {}),
                                whole({{"input", given}}).at("output"));
  };
  flux2::Coder decoder = flux2::decoder_of(vae());
  decoder.leave = [](const Tensor& image) {
    return Graph().output("output",
                          reshape(transpose(image, {0, 2, 3, 1}), {image.size(2), -1, 3}));
  };
  // The latents grow from left to right, so that no tile is typical.
  Array latents = test::random_floats({tokens.rows, tokens.columns, 12}, 1);
  for (std::int64_t i = 0; float& value : latents.mutable_values<float>()) {
    value += static_cast<float>(i++ / 12 % tokens.columns) / 4;
  }
  const Array pixels = resize(references[0], 29 * 16, 7 * 16, ResizeFilter::lanczos).array();
  for (const std::size_t budget : {0, 1 << 30}) {
    EXPECT_LT(error_within(decoder, latents, budget), 1e-5) << budget;
    EXPECT_LT(error_within(flux2::encoder_of(vae()), pixels, budget), 1e-5) << budget;
  }
}

TEST_P(Flux2Pipeline, RunsInBf16) {
  options.references = references;
  const Flux2 model(Checkpoint(flux2_fixture("klein")), device,
                    {.precision = Precision::bf16, .variant = "kv"});
  EXPECT_LT(test::relative_error(make(model).array(), flux2_image("kv").array()), 0.03);
}

TEST_P(Flux2Pipeline, LatentsThatAreNotFiniteAreAnError) {
  const Lora lora{flux2_fixture("lora/bfl.safetensors"), 1e30};
  EXPECT_THAT(error_of([&] { make(open("klein", {.loras = {lora}})); }),
              HasSubstr("the denoiser gave values that are not finite"));
}

TEST(Flux2Request, WrongSettingsAreNamed) {
  const Device cpu("cpu");
  const Flux2 model(Checkpoint(flux2_fixture("klein")), cpu);
  const auto error = [&](const ImagineOptions& options) {
    return error_of([&] { model.imagine("fox", options); });
  };
  EXPECT_THAT(error({.width = 64}), HasSubstr("the height is 0"));
  EXPECT_THAT(error_of([&] { model.imagine("\xff", {.width = 32, .height = 32}); }),
              HasSubstr("the prompt is not valid UTF-8"));
  EXPECT_THAT(error({.steps = 0}), HasSubstr("steps is 0"));
  EXPECT_THAT(error({.guidance = NAN}), HasSubstr("guidance is nan"));
  EXPECT_THAT(error({.count = -1}), HasSubstr("images is -1"));
  EXPECT_THAT(error({.references = {Image(63, 200)}}), HasSubstr("63x200"));
  EXPECT_THAT(error({.references = {Image(64, 513)}}), HasSubstr("at most 8 times"));
  EXPECT_THAT(error({.latents = Array(DType::f32, {1, 128, 2, 3})}), HasSubstr("[1, 12, 2, 3]"));
  EXPECT_THAT(error({.latents = Array({1, 12, 1, 1}, std::vector(12, INFINITY))}),
              HasSubstr("not all finite"));

  const auto opening = [&](const std::string& name, const Flux2Options& options) {
    return error_of([&] { Flux2(Checkpoint(name), cpu, options); });
  };
  EXPECT_THAT(opening(test::whisper_fixture(), {}), HasSubstr("is not a FLUX.2 model"));
  EXPECT_THAT(opening(flux2_fixture("klein"), {.variant = "turbo"}), HasSubstr("'turbo'"));
  EXPECT_THAT(
      opening(flux2_fixture("klein"), {.vae = Checkpoint(flux2_fixture("klein/transformer"))}),
      HasSubstr("is not a VAE"));
}

TEST(Flux2Request, ALargeReferenceIsScaledToAMegapixelAndCut) {
  EXPECT_EQ(flux2::prepare_reference(Image(1001, 667, 1), 16).shape(), (Shape{656, 992, 3}));
  EXPECT_EQ(flux2::prepare_reference(Image(1920, 1080), 16).shape(), (Shape{768, 1360, 3}));
}

}  // namespace
}  // namespace warploom
