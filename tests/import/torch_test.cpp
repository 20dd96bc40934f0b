// .pt2 files. PyTorch's own samples of each op, and whole architectures, are in tests/torch.

#include <cmath>

#include "base/files.h"
#include "base/mapped_file.h"
#include "support/devices.h"
#include "support/support.h"
#include "warploom/checkpoint.h"
#include "warploom/graph_model.h"

namespace warploom::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

std::string pt2_fixture(const std::string& name) {
  return source_path("tests/fixtures/pt2/" + name);
}

GraphRunner runner_of(const std::string& name, const std::string& device = "cpu") {
  return {GraphModel(pt2_fixture(name + ".pt2")), shared_device(device),
          CompileOptions::profile("encoder", Precision::f32)};
}

Array vector_of(const std::vector<float>& values) { return {{std::ssize(values)}, values}; }

TEST(ExportedPrograms, GiveEagersResultsAtOtherSizes) {
  const Weights expected = Checkpoint(pt2_fixture("encoder.safetensors")).weights();
  for (const DeviceInfo& device : test_devices()) {
    if (!device.available) continue;
    for (const std::string name : {"encoder", "encoder_core"}) {
      const GraphRunner runner = runner_of(name, device.name);
      for (int step = 0; step < 3; ++step) {
        const Weights sample = expected / step;
        const NamedArrays results =
            runner({{"ids", sample.array("ids")}, {"mask", sample.array("mask")}});
        for (const std::string output : {"logits", "pooled"}) {
          EXPECT_LT(relative_error(results.at(output), sample.array(output)), 1e-4)
              << device.name << " " << name << " " << step;
        }
      }
    }
  }
}

TEST(ExportedPrograms, RefuseSizesThatTheExportExcludes) {
  const GraphRunner runner = runner_of("encoder");
  const auto refusal = [&](const Shape& ids, const Shape& mask) {
    return error_of(
        [&] { runner({{"ids", Array(DType::i64, ids)}, {"mask", Array(DType::boolean, mask)}}); });
  };
  EXPECT_THAT(refusal({2, 65}, {2, 65}), AllOf(HasSubstr("'ids'"), HasSubstr("at most 64")));
  EXPECT_THAT(refusal({2, 5}, {2, 6}), HasSubstr("axis 1 of the input 'mask' is 6"));
}

TEST(ExportedPrograms, KeepTheBuffersThatTheyUpdate) {
  for (const std::string name : {"average", "average_core"}) {
    const GraphRunner runner = runner_of(name);
    const auto average = [&](float x) {
      return runner({{"x", vector_of({x, x, x})}}).at("output").values<float>()[0];
    };
    EXPECT_EQ(average(3), 2);
    EXPECT_EQ(average(8), 4);
    EXPECT_EQ(runner.buffers().at("count").values<std::int64_t>()[0], 3);
    runner.reset();
    EXPECT_EQ(average(3), 2);
  }
}

TEST(ExportedPrograms, HaveSizesBranchesAndLoopsThatDependOnData) {
  for (const DeviceInfo& device : test_devices()) {
    if (!device.available) continue;
    const GraphRunner runner = runner_of("flow", device.name);
    NamedArrays results = runner({{"x", vector_of({1, -2, 4})}});
    EXPECT_THAT(results["output_0"].values<float>(), ElementsAre(2, 8));
    EXPECT_NEAR(results["output_1"].values<float>()[0], std::sin(1), 1e-5);
    EXPECT_EQ(results["output_2"].values<std::int64_t>()[0], 3);
    EXPECT_THAT(results["output_3"].values<float>(), ElementsAre(27, -54, 108));

    results = runner({{"x", vector_of({-1, -200})}});
    EXPECT_EQ(results["output_0"].shape(), Shape{0});
    EXPECT_NEAR(results["output_1"].values<float>()[0], std::cos(1), 1e-5);
    EXPECT_EQ(results["output_2"].values<std::int64_t>()[0], 0);
  }
}

TEST(ExportedPrograms, NameEveryOpThatIsLacking) {
  EXPECT_THAT(error_of([] { runner_of("lacking")({}); }),
              AllOf(HasSubstr("mine.shuffle"), HasSubstr("special_airy_ai")));
}

TEST(ExportedPrograms, SayThatAFileIsDamaged) {
  const TemporaryFolder folder;
  const auto refusal = [&](const std::string& bytes) {
    write_file(folder / "model.pt2", bytes);
    return error_of([&] { const GraphModel model(folder / "model.pt2"); });
  };
  const MappedFile file(pt2_fixture("encoder.pt2"));
  std::string bytes(file.text());
  EXPECT_THAT(refusal(""), HasSubstr("not a file that torch.export.save wrote"));
  EXPECT_THAT(refusal(bytes.substr(0, bytes.size() / 2)), HasSubstr("incomplete"));
  bytes[bytes.find("layer_norm")] = 'L';
  EXPECT_THAT(refusal(bytes), HasSubstr("damaged"));
  const MappedFile checkpoint(source_path("tests/fixtures/torch/views.pt"));
  EXPECT_THAT(refusal(std::string(checkpoint.text())), HasSubstr("not one that torch.export.save"));
}

}  // namespace
}  // namespace warploom::test
