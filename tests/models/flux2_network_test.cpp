// FLUX.2's networks against diffusers, from every layout of checkpoint.

#include "base/files.h"
#include "formats/gguf_writer.h"
#include "models/flux2/denoiser.h"
#include "models/flux2/lora.h"
#include "models/flux2/schedule.h"
#include "models/flux2/source.h"
#include "models/flux2/vae.h"
#include "support/flux2.h"
#include "support/speech.h"
#include "warploom/executable.h"
#include "warploom/gguf.h"

namespace warploom::flux2 {
namespace {

using test::error_of;
using test::flux2_expected;
using test::flux2_fixture;
using test::relative_error;
using testing::AllOf;
using testing::FloatNear;
using testing::HasSubstr;
using testing::Pointwise;

using Arrays = std::map<std::string, Array>;

using test::tolerance;
constexpr double quantised_tolerance = 2e-2;

Part part_in(const std::string& fixture) {
  return open_denoiser(Checkpoint(flux2_fixture(fixture)));
}

Denoiser denoiser_of(const Part& part) { return {DenoiserConfig(part.config), part.weights}; }

Arrays arrays_of(const Weights& weights, std::string_view prefix = {}) {
  Arrays arrays;
  for (const std::string& name : weights.names()) {
    if (name.starts_with(prefix)) arrays[name] = weights.array(name);
  }
  return arrays;
}

/// dev, and those of the second embedder and the biases whose names begin so.
Part dev_with(std::string_view prefix, std::string_view except = "none") {
  Part part = part_in("dev");
  Arrays arrays = arrays_of(part.weights);
  arrays.merge(
      arrays_of(Checkpoint(flux2_fixture("expected/dev_extras.safetensors")).weights(), prefix));
  std::erase_if(arrays, [&](const auto& entry) { return entry.first.starts_with(except); });
  part.weights = Weights(arrays);
  return part;
}

Weights through_gguf(const Weights& weights, const std::filesystem::path& file) {
  formats::GgufContents contents;
  for (const auto& [name, weight] : weights.store().weights) {
    contents.tensors.push_back({name, weight});
  }
  formats::write_gguf(file, contents);
  return Checkpoint(file).weights();
}

class Flux2Graphs : public testing::TestWithParam<std::string> {
 protected:
  /// An input of the graph, with the fixture's values.
  Tensor given(const std::string& name) {
    const Array& values = inputs[name] = flux2_expected(name).to(DType::f32);
    return input(name, DType::f32, values.shape());
  }

  Tokens image() { return {given("hidden_states"), given("img_ids")}; }
  Tokens text() { return {given("encoder_hidden_states"), given("txt_ids")}; }
  Times times() { return {given("timestep"), given("guidance")}; }

  Array run(const Tensor& result, Precision precision = Precision::f32) {
    CompileOptions options = CompileOptions::profile("diffusion", precision);
    options.verify_passes = true;
    const Graph graph = Graph().output("result", result);
    NamedArrays used;
    for (const Port& port : ports_of(graph)) {
      if (port.kind == PortKind::input) used[port.name] = inputs.at(port.name);
    }
    return Executable(graph, device, options)(used).at("result");
  }

  Array sample(const Part& part, const Tensor& target = {}) {
    const Denoiser denoiser = denoiser_of(part);
    Times when = times();
    when.target = target;
    return run(denoiser.velocity(image(), text(), denoiser.embed_time(when)));
  }

  static double error(const Array& actual, const std::string& expected) {
    return relative_error(actual, flux2_expected(expected));
  }

  const Device device{GetParam()};
  const test::TemporaryFolder folder;
  NamedArrays inputs;
};

INSTANTIATE_TEST_SUITE_P(On, Flux2Graphs, testing::ValuesIn(test::usable_devices()),
                         test::device_label);

TEST_P(Flux2Graphs, DenoiserAndDualSectionMatchDiffusers) {
  for (const std::string name : {"klein", "dev"}) {
    const Denoiser denoiser = denoiser_of(part_in(name));
    const Tensor dual = denoiser.dual_section(image(), text(), denoiser.embed_time(times()));
    EXPECT_LT(error(run(dual), name + "_dual_section"), tolerance) << name;
    EXPECT_LT(error(sample(part_in(name)), name + "_sample"), tolerance) << name;
  }
}

TEST_P(Flux2Graphs, LinearsTakeBiases) {
  EXPECT_LT(error(sample(dev_with("", "time_guidance_embed_target")), "biased_sample"), tolerance);
}

TEST_P(Flux2Graphs, DualTimeAveragesTwoEmbeddings) {
  const Part one = part_in("dev"), two = dev_with("time_guidance_embed_target");
  EXPECT_LT(error(sample(one, given("timestep_target")), "one_embedder_sample"), tolerance);
  EXPECT_LT(error(sample(two, given("timestep_target")), "two_embedders_sample"), tolerance);
  EXPECT_LT(error(sample(one, given("timestep")), "dev_sample"), tolerance);
  EXPECT_LT(error(sample(two), "dev_sample"), tolerance);

  const Tensor own = denoiser_of(one).velocity(image(), text(), given("two_embedders_temb"));
  EXPECT_LT(error(run(own), "two_embedders_sample"), tolerance);
}

TEST_P(Flux2Graphs, EverySingleFileMatchesTheDenseModelThatItStandsFor) {
  EXPECT_LT(error(sample(part_in("single/bfl.safetensors")), "klein_sample"), tolerance);
  for (const auto& [file, expected] : {std::pair("fp8.safetensors", "fp8_sample"),
                                       {"nvfp4.safetensors", "nvfp4_sample"},
                                       {"mixed.gguf", "mixed_sample"}}) {
    const Part part = part_in(std::string("single/") + file);
    EXPECT_TRUE(is_quantised(part.weights.type("transformer_blocks.1.attn.to_k.weight").dtype));
    EXPECT_LT(error(sample(part), expected), quantised_tolerance) << file;
  }
}

TEST_P(Flux2Graphs, OurGgufFilesReadBack) {
  const auto saved = [&](const std::string& fixture, DType type) {
    const std::filesystem::path file = folder / "saved.gguf";
    save_gguf(Checkpoint(flux2_fixture(fixture)), file, {type});
    return Checkpoint(file);
  };
  EXPECT_LT(error(sample(open_denoiser(saved("dev", DType::f32))), "dev_sample"), tolerance);
  EXPECT_LT(
      error(sample(open_denoiser(saved("single/nvfp4.safetensors", DType::f32))), "nvfp4_sample"),
      tolerance);

  const Checkpoint file = saved("klein", DType::q8_0);
  EXPECT_EQ(file.gguf().value().string("general.architecture"), "flux");
  EXPECT_EQ(file.weights().names(),
            (Checkpoint(flux2_fixture("single/mixed.gguf")).weights().names()));
  EXPECT_EQ(file.weights().type("double_blocks.0.img_attn.qkv.weight").dtype, DType::q8_0);
  EXPECT_EQ(file.weights().type("final_layer.adaLN_modulation.1.weight").dtype, DType::bf16);
  EXPECT_LT(error(sample(open_denoiser(file)), "klein_sample"), quantised_tolerance);
}

TEST_P(Flux2Graphs, AFileOfFormatVersion1StillOpens) {
  const Checkpoint file(flux2_fixture("../gguf/version1/flux2-q8_0.gguf"));
  EXPECT_EQ(file.gguf().value().integer("warploom.format_version"), 1);
  EXPECT_LT(error(sample(open_denoiser(file)), "klein_sample"), quantised_tolerance);
}

TEST_P(Flux2Graphs, LorasAddUpAndApplyToQuantisedWeights) {
  const auto adapted = [](Part part, std::initializer_list<double> strengths) {
    for (const double strength : strengths) {
      part.weights = with_lora(part.weights, DenoiserConfig(part.config),
                               flux2_fixture("lora/kohya.safetensors"), strength, {});
    }
    return part;
  };
  const Array once = sample(adapted(part_in("klein"), {0.7}));
  EXPECT_GT(error(once, "klein_sample"), 0.1);
  EXPECT_LT(relative_error(sample(adapted(part_in("klein"), {1, -0.3})), once), tolerance);

  const Part packed = open_denoiser(Checkpoint(flux2_fixture("klein")).quantised(DType::q8_0));
  EXPECT_LT(relative_error(sample(adapted(packed, {0.7})), once), quantised_tolerance);
}

TEST_P(Flux2Graphs, QuantisedWeightsStayPackedWhereverTheyAreCutOrJoined) {
  const Config config = Config::parse(R"({"num_layers": 1, "num_single_layers": 4,
      "num_attention_heads": 2, "in_channels": 12, "joint_attention_dim": 24})");
  const Weights weights =
      random_weights(Denoiser::weight_shapes(DenoiserConfig(config)), DType::q4_0);
  std::size_t stored = 0;
  for (const std::string& name : weights.names()) stored += weights.type(name).bytes();
  const Denoiser denoiser(DenoiserConfig(config), weights);
  const Graph graph =
      Graph().output("y", denoiser.velocity(image(), text(), denoiser.embed_time(times())));
  const Executable executable(graph, device, CompileOptions::profile("diffusion"));
  EXPECT_LT(executable.memory().weights, stored + stored / 10);
}

TEST_P(Flux2Graphs, VaeMatchesDiffusersUnderBothNamings) {
  for (const char* fixture : {"klein", "klein/vae", "single/ae/ae.safetensors"}) {
    const Part part = open_vae(Checkpoint(flux2_fixture(fixture)));
    const Vae vae(VaeConfig(part.config), part.weights);
    EXPECT_LT(error(run(vae.encode(given("x"))), "vae_mean"), tolerance) << fixture;
    EXPECT_LT(error(run(vae.decode(given("z"))), "vae_sample"), tolerance) << fixture;
  }
}

TEST(Flux2Checkpoint, KleinHasThePublishedSize) {
  const Config whole =
      open_whole(Checkpoint(test::source_path("bench/configs/flux2-klein-4b")), false).config;
  const Shapes shapes = Denoiser::weight_shapes(DenoiserConfig(whole.object("transformer")));
  std::int64_t parameters = 0;
  for (const auto& [name, shape] : shapes) parameters += element_count(shape);
  EXPECT_EQ(shapes.size(), 169);
  EXPECT_EQ(parameters, 3'875'544'576);
}

TEST(Flux2Checkpoint, AVaeWithoutAConfigIsSizedByItsWeights) {
  const test::TemporaryFolder folder;
  const VaeConfig config(Config::parse(R"({"block_out_channels": [32, 96], "latent_channels": 5,
      "decoder_block_out_channels": [32, 64], "layers_per_block": 1, "use_quant_conv": false})"));
  through_gguf(random_weights(Vae::weight_shapes(config), DType::f32), folder / "vae.gguf");
  EXPECT_EQ(Vae::weight_shapes(VaeConfig(open_vae(Checkpoint(folder / "vae.gguf")).config)),
            Vae::weight_shapes(config));
}

TEST(Flux2Checkpoint, WrongAndDamagedModelsAreNamed) {
  const test::TemporaryFolder folder;
  const auto error_with = [&](const std::string& name, const Array& array) {
    Arrays arrays = arrays_of(Checkpoint(flux2_fixture("single/mixed.gguf")).weights());
    arrays[name] = array;
    through_gguf(Weights(arrays), folder / "model.gguf");
    return error_of([&] { denoiser_of(open_denoiser(Checkpoint(folder / "model.gguf"))); });
  };
  EXPECT_THAT(error_with("double_blocks.0.img_attn.qkv.weight", Array(DType::f32, {95, 32})),
              AllOf(HasSubstr("double_blocks.0.img_attn.qkv"), HasSubstr("3 equal runs")));
  EXPECT_THAT(error_with("vector_in.in_layer.weight", Array(DType::f32, {2, 2})),
              HasSubstr("\"vector_in.in_layer.weight\", which FLUX.2 has no place for"));
  EXPECT_THAT(error_with("single_blocks.3.linear2.weight", Array(DType::f32, {32, 96})),
              HasSubstr("no weight \"single_transformer_blocks.3.attn."));
  EXPECT_THAT(error_of([] { part_in("klein/vae"); }), HasSubstr("is not a denoiser of FLUX.2"));

  Part part = part_in("klein");
  DenoiserConfig shallow(part.config);
  shallow.single_blocks = 2;
  EXPECT_THAT(error_of([&] { Denoiser(shallow, part.weights); }), HasSubstr("more than the 2"));
  EXPECT_THAT(error_of([] { DenoiserConfig(Config::parse(R"({"attention_head_dim": 64})")); }),
              HasSubstr("'axes_dims_rope'"));
}

TEST(Flux2Lora, OneThatDoesNotFitIsAnError) {
  const test::TemporaryFolder folder;
  const auto error_with = [](const std::string& model, const std::string& file) {
    const Part part = part_in(model);
    return error_of([&] { with_lora(part.weights, DenoiserConfig(part.config), file, 1, {}); });
  };
  const auto renamed = [&](const std::string& from, const std::string& to) {
    std::string bytes = read_text_file(flux2_fixture("lora/kohya.safetensors"));
    for (auto at = bytes.find(from); at != bytes.npos; at = bytes.find(from, at)) {
      bytes.replace(at, from.size(), to);
    }
    write_file(folder / "lora.safetensors", bytes);
    return error_with("klein", folder / "lora.safetensors");
  };
  EXPECT_THAT(renamed("lora_unet_", "lora_tent_"), HasSubstr("matches no layer"));
  EXPECT_THAT(renamed("single_blocks_2", "single_blocks_7"),
              HasSubstr("\"lora_unet_single_blocks_7_linear1\" matches no layer"));
  EXPECT_THAT(renamed("txt_in.lora_up", "txt_in.lokr_w1"), HasSubstr("not a plain LoRA"));
  EXPECT_THAT(error_with("dev", flux2_fixture("lora/bfl.safetensors")),
              HasSubstr("made for another model"));
}

TEST(Flux2Schedule, HasTheAuthorsLevelsAndTorchsNoise) {
  const auto near = [](const std::vector<float>& levels) {
    return Pointwise(FloatNear(1e-5F), levels);
  };
  EXPECT_THAT(Schedule().sigmas(4, 4096), near({1, 0.96738F, 0.90814F, 0.76720F, 0}));
  EXPECT_THAT(Schedule().sigmas(4, 1024), near({1, 0.95809F, 0.88398F, 0.71750F, 0}));
  EXPECT_THAT(Schedule().sigmas(2, 8192), near({1, 0.86334F, 0}));
  const std::string start = R"({"_class_name": "FlowMatchEulerDiscreteScheduler", )";
  EXPECT_THAT(Schedule(Config::parse(start + R"("shift": 3})")).sigmas(2, 64), near({1, 0.75F, 0}));
  EXPECT_THAT(error_of([&] { Schedule(Config::parse(start + R"("use_beta_sigmas": true})")); }),
              HasSubstr("'use_beta_sigmas'"));
  EXPECT_LT(relative_error(normal_noise({2, 12, 3, 2}, 7), flux2_expected("noise")), 1e-6);
}

}  // namespace
}  // namespace warploom::flux2
