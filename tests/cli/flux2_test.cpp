// FLUX.2 through the program.

#include "support/flux2.h"

#include <nlohmann/json.hpp>

#include "cli/program.h"
#include "support/devices.h"
#include "support/speech.h"

namespace warploom {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using test::Arguments;
using test::flux2_expected;
using test::flux2_fixture;
using test::flux2_image;
using test::largest_difference;
using testing::AllOf;
using testing::HasSubstr;

class Flux2Cli : public test::ProgramTest {
 protected:
  Arguments imagine(const Arguments& more,
                    const std::string& model = flux2_fixture("klein")) const {
    Arguments line = {"imagine", test::flux2_prompt, "--model",
                      model,     "--precision=f32",  "--steps=3"};
    line.insert(line.end(), more.begin(), more.end());
    return line;
  }

  int distance(const fs::path& file, const std::string& expected) const {
    return largest_difference(read_image(file), flux2_image(expected));
  }

  /// Each of `inputs` is the fixture of that name, or else NAME=FILE.
  double error(const std::string& model, const std::string& graph, const Arguments& inputs,
               const std::string& output, const std::string& expected) const {
    Arguments line = {"run",          flux2_fixture(model), "--graph",         graph,
                      "--output-dir", folder / "out",       "--precision=f32", "--input"};
    for (const std::string& name : inputs) {
      line.push_back(name.find('=') == name.npos ? input(name, flux2_expected(name)) : name);
    }
    succeed(line);
    return test::relative_error(read_npy(folder / "out" / (output + ".npy")),
                                flux2_expected(expected));
  }

  const std::string image = folder / "测试 é" / "fox.png";
};

TEST_F(Flux2Cli, WritesImagesWithTheirSettings) {
  const json report = json::parse(
      succeed(imagine({"-o", image, "--size=80x48", "--seed=4", "-n2", "--format=json"})));
  const fs::path second = fs::path(image).replace_filename("fox-2.png");
  EXPECT_EQ(report["seed"], 4);
  EXPECT_EQ(report["files"][1], second.string());
  EXPECT_LE(distance(second, "seeded"), 1);
  using namespace std::string_literals;
  EXPECT_THAT(read_text_file(second),
              AllOf(HasSubstr(test::flux2_prompt), HasSubstr("seed\0"s + "5"),
                    HasSubstr("steps\0"s + "3")));

  const std::string photo = folder / "fox.jpg";
  const test::Outcome unseeded = warploom(imagine({"-o", photo, "--size=33x17"}));
  EXPECT_EQ(unseeded.out, photo + "\n");
  EXPECT_THAT(unseeded.err, HasSubstr("seed "));
  EXPECT_EQ(read_image(photo).width(), 33);
}

TEST_F(Flux2Cli, TakesLatentsReferencesAndLoras) {
  succeed(imagine({"-o", image, "--latents", flux2_fixture("expected/latents.npy")}));
  EXPECT_LE(distance(image, "from_latents"), 1);
  succeed(imagine({"-o", image, "--seed=5", "--image", flux2_fixture("expected/reference_0.png"),
                   flux2_fixture("expected/reference_1.png")}));
  EXPECT_LE(distance(image, "edited"), 1);
  succeed(imagine({"-o", image, "--seed=5", "--size=80x48", "--lora",
                   flux2_fixture("lora/kohya.safetensors:0.7")}));
  EXPECT_LE(distance(image, "lora"), 1);
}

TEST_F(Flux2Cli, ThePromptMayFollowTheReferencesAndComeFromAWindowsFile) {
  const auto edit = [&](const Arguments& prompt) {
    Arguments line = {"imagine", "--image", flux2_fixture("expected/reference_0.png"),
                      flux2_fixture("expected/reference_1.png")};
    line.insert(line.end(), prompt.begin(), prompt.end());
    line.insert(line.end(), {"--model", flux2_fixture("klein"), "--precision=f32", "--steps=3",
                             "--seed=5", "-o", image});
    return line;
  };
  succeed(edit({std::string("\uFEFF") + test::flux2_prompt + "\r"}));
  EXPECT_LE(distance(image, "edited"), 1);
  EXPECT_THAT(refuse(edit({}), 2), HasSubstr("PROMPT is required"));
  EXPECT_THAT(refuse(edit({"mistyped.png"}), 2), HasSubstr("PROMPT is required"));
}

TEST_F(Flux2Cli, QuantisingSparesTheLastLayer) {
  const std::string tensors = succeed({"inspect", test::source_path("bench/configs/flux2-klein-4b"),
                                       "--random-weights", "--quantize=q4_k"});
  EXPECT_THAT(tensors, testing::ContainsRegex("transformer.proj_out.weight +f32"));
  EXPECT_THAT(tensors, testing::ContainsRegex("blocks.0.attn.to_q.weight +q4_k"));
}

TEST_F(Flux2Cli, ComfyUisQwen3NeedsNoConfigAndNoTokenizer) {
  const auto make = [&](const fs::path& encoder) {
    return warploom(
        imagine({"-o", image, "--seed=5", "--size=80x48", "--variant=distilled", "--text-encoder",
                 encoder, "--vae", flux2_fixture("single/ae/ae.safetensors")},
                flux2_fixture("single/bfl.safetensors")));
  };
  const fs::path whole = folder / "whole", bare = folder / "qwen_3_4b.safetensors";
  for (const char* part : {"klein/text_encoder", "klein/tokenizer"})
    fs::copy(flux2_fixture(part), whole);
  json config = json::parse(read_text_file(whole / "config.json"));
  config["rope_parameters"]["rope_theta"] = 1e6;  // As the published models have it.
  write_file(whole / "config.json", config.dump());
  ASSERT_EQ(make(whole).status, 0);
  const Image expected = read_image(image);

  const std::string commit(40, 'a');
  const fs::path cached = folder / "hub/models--black-forest-labs--FLUX.2-klein-4B";
  create_folder(cached / "refs");
  create_folder(cached / "snapshots" / commit);
  write_file(cached / "refs/main", commit);
  fs::copy(flux2_fixture("klein/tokenizer"), cached / "snapshots" / commit / "tokenizer");
  environment.set("HF_HUB_CACHE", (folder / "hub").c_str());
  environment.set("HF_HUB_OFFLINE", "1");
  fs::copy(whole / "model.safetensors", bare);
  fs::remove(image);
  EXPECT_THAT(make(bare).err, HasSubstr("no tokenizer.json beside it"));
  EXPECT_EQ(largest_difference(read_image(image), expected), 0);
}

TEST_F(Flux2Cli, ActivationsPastTheRangeOfF16AreRightOrReported) {
  Array loud = flux2_expected("hidden_states").to(DType::bf16).to(DType::f32);
  for (float& value : loud.mutable_values<float>()) value *= 1e6F;
  Arguments line = {"run",     flux2_fixture("klein"),      "--graph=denoiser", "--output-dir", out,
                    "--input", input("hidden_states", loud)};
  for (const char* name : {"encoder_hidden_states", "img_ids", "txt_ids", "timestep"}) {
    line.push_back(input(name, flux2_expected(name)));
  }
  const auto run = [&](const std::string& device, const char* precision) {
    Arguments whole = line;
    whole.insert(whole.end(), {"--device", device, "--precision", precision});
    return warploom(whole).err;
  };
  run("cpu", "f32");
  const Array exact = read_npy(out + "/sample.npy");
  for (const std::string& device : test::usable_devices()) {
    if (test::is_software(device)) continue;  // It would compile for many seconds.
    for (const char* precision : {"auto", "bf16", "f16"}) {
      fs::remove_all(out);
      const bool warned = run(device, precision).find("not finite") != std::string::npos;
      const bool right = test::relative_error(read_npy(out + "/sample.npy"), exact) < 0.02;
      EXPECT_TRUE(right || (warned && precision == std::string("f16")))
          << device << ' ' << precision;
    }
  }
}

TEST_F(Flux2Cli, AGgufFileOfOursKnowsItsVariant) {
  const std::string klein = flux2_fixture("klein"), file = folder / "klein.gguf";
  EXPECT_THAT(warploom({"quantize", klein, "--type=bf16", "-o", file}).err,
              HasSubstr("the denoiser alone"));
  const test::Outcome outcome = warploom(imagine(
      {"-o", image, "--seed=5", "--size=80x48", "--text-encoder", klein, "--vae", klein}, file));
  EXPECT_THAT(outcome.err, testing::Not(HasSubstr("warning")));
  EXPECT_LE(distance(image, "seeded"), 1);
}

TEST_F(Flux2Cli, TakesThePartsOfAPipelineByTheirFolders) {
  for (const char* text : {"klein/text_encoder", "klein/text_encoder/model.safetensors"}) {
    succeed(imagine({"-o", image, "--seed=5", "--size=80x48", "--text-encoder", flux2_fixture(text),
                     "--vae", flux2_fixture("klein/vae"), "--variant=distilled"},
                    flux2_fixture("single/bfl.safetensors")));
    EXPECT_LE(distance(image, "seeded"), 1) << text;
  }
}

TEST_F(Flux2Cli, TheVariantComesFromTheFilesOrIsAskedFor) {
  const fs::path kv = folder / "FLUX.2-klein-9b-kv";
  const fs::path base = kv / "flux-2-klein-base-4b.safetensors";
  fs::copy(flux2_fixture("klein"), kv, fs::copy_options::recursive);
  fs::copy(flux2_fixture("single/bfl.safetensors"), base);
  const auto edit = [&](const fs::path& model, const Arguments& more) {
    Arguments line = imagine({"-o", image, "--seed=5", "--size=80x48", "--image"}, model);
    line.insert(line.end(), more.begin(), more.end());
    return warploom(line).err;
  };
  const std::string first = flux2_fixture("expected/reference_0.png");
  const std::string second = flux2_fixture("expected/reference_1.png");

  // Each name contradicts the index beside it.
  EXPECT_THAT(edit(kv, {first, second}), HasSubstr("give --variant"));
  EXPECT_THAT(edit(base, {second}), HasSubstr("give --variant"));
  EXPECT_FALSE(fs::exists(image));
  edit(kv, {first, second, "--variant=kv"});
  EXPECT_LE(distance(image, "kv"), 1);

  const fs::path renamed = folder / "klein-4b", file = folder / "klein-4b.gguf";
  fs::rename(kv, renamed);
  write_file(renamed / "model_index.json", R"({"_class_name": "Flux2KleinPipeline"})");
  succeed({"quantize", renamed, "--type=f32", "-o", file});
  for (const fs::path& model :
       {renamed, renamed / "transformer", renamed / base.filename(), file}) {
    fs::remove(image);
    EXPECT_THAT(edit(model, {second, "--text-encoder", renamed, "--vae", renamed}),
                testing::Not(HasSubstr("warning")));
    EXPECT_LE(distance(image, "base"), 1) << model;
  }
  EXPECT_THAT(edit(flux2_fixture("dev"), {first, "--variant=kv"}), HasSubstr("is one of klein"));
}

TEST_F(Flux2Cli, RefusesBeforeItWorksAndWritesNothing) {
  EXPECT_THAT(refuse(imagine({"--size=1024"}), 2), HasSubstr("such as 1024x768"));
  EXPECT_THAT(refuse(imagine({"-o", folder / "fox.bmp"}, "no/such")), HasSubstr("bmp"));
  EXPECT_THAT(refuse(imagine({"-o", image, "--lora=ink:strong"})), HasSubstr("FILE:WEIGHT"));
  EXPECT_THAT(refuse(imagine({"-o", image, "--memory-limit=1MiB"})), HasSubstr("1.0 MiB may be"));
  EXPECT_THAT(refuse(imagine({"-o", image, "--size=32x32", "--lora",
                              flux2_fixture("lora/bfl.safetensors:1e30")})),
              HasSubstr("not finite"));
  EXPECT_THAT(refuse(imagine({"-o", image}, flux2_fixture("lora"))),
              HasSubstr("add /FILE.safetensors"));
  EXPECT_FALSE(fs::exists(image));
}

TEST_F(Flux2Cli, RunsEveryNamedGraph) {
  const auto with = [](Arguments more) {
    more.insert(more.end(), {"hidden_states", "encoder_hidden_states", "img_ids"});
    return more;
  };
  const Arguments usual = with({"txt_ids", "timestep", "guidance"});
  EXPECT_LT(error("klein/transformer", "denoiser", usual, "sample", "klein_sample"), 1e-4);
  EXPECT_LT(error("dev", "dual_section", usual, "hidden_states", "dev_dual_section"), 1e-4);
  EXPECT_LT(error("dev", "denoiser", with({"txt_ids", "timestep", "guidance", "timestep_target"}),
                  "sample", "one_embedder_sample"),
            1e-4);
  const Arguments own = with({input("temb", flux2_expected("two_embedders_temb")),
                              input("txt_ids", flux2_expected("txt_ids").reshaped({1, 7, 4}))});
  EXPECT_LT(error("dev", "denoiser", own, "sample", "two_embedders_sample"), 1e-4);
  EXPECT_LT(error("klein/vae", "vae_encoder", {"x"}, "mean", "vae_mean"), 1e-4);
  EXPECT_LT(error("klein", "vae_decoder", {"z"}, "sample", "vae_sample"), 1e-4);
  EXPECT_LT(error("klein", "text_encoder", {"input_ids"}, "prompt_embeds", "prompt_embeds"), 1e-4);
}

TEST_F(Flux2Cli, InspectsAndTimesFromConfigsAlone) {
  EXPECT_THAT(succeed({"inspect", test::source_path("bench/configs/flux2-klein-4b"),
                       "--random-weights", "--graph=dual_section"}),
              HasSubstr("attention 1x24x4608x128"));
  const auto stages = [&](const std::string& model) {
    return json::parse(succeed({"bench", flux2_fixture(model), "--random-weights", "--size=32x48",
                                "--runs=1", "--format=json"}))["stages"];
  };
  const json whole = stages("klein");
  for (const char* name : {"text", "step", "decode", "image"}) {
    EXPECT_GT(whole[name]["median_ms"], 0) << name;
  }
  EXPECT_EQ(stages("dev/transformer/config.json").size(), 1);
}

}  // namespace
}  // namespace warploom
