// A kind of model that is only a folder and a row, and how the built-in ones are told apart.

#include "models/registry/registry.h"

#include "base/files.h"
#include "models/swatch.h"
#include "support/file_bytes.h"
#include "support/flux2.h"
#include "support/sam3.h"
#include "support/speech.h"
#include "warploom/c_api.h"
#include "warploom/gguf.h"
#include "warploom/segmenter.h"

namespace warploom::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

class NewKind : public testing::Test {
 protected:
  NewKind() {
    registry::model_kinds().push_back(swatch::kind());
    std::vector<float> letters(std::size_t{256} * 3);
    letters[std::size_t{'r'} * 3] = letters[std::size_t{'b'} * 3 + 2] = 40;
    letters[std::size_t{'r'} * 3 + 1] = -40;
    letters[std::size_t{'b'} * 3 + 1] = -40;
    const std::string header =
        R"({"letters.weight": {"dtype": "F32", "shape": [256, 3], "data_offsets": [0, 3072]}})";
    write_file(
        folder / "model.safetensors",
        safetensors(header, std::string(reinterpret_cast<const char*>(letters.data()), 3072)));
    write_file(folder / "config.json", R"({"model_type": "swatch"})");
  }
  ~NewKind() override { registry::model_kinds().pop_back(); }

  static std::vector<std::uint8_t> paint(const std::filesystem::path& model) {
    const auto pictures = open_image_generator(Checkpoint(model), Device("cpu"))->imagine("rb", {});
    return {pictures.at(0).image.pixels().begin(), pictures.at(0).image.pixels().end()};
  }

  const TemporaryFolder folder;
};

TEST_F(NewKind, OpensForItsTaskAndForNoOther) {
  const Checkpoint checkpoint(folder.path());
  EXPECT_THAT(tasks_of(checkpoint), ElementsAre(Task::imagine));
  EXPECT_THAT(paint(folder.path()), ElementsAre(255, 0, 255));
  EXPECT_THAT(error_of([&] { open_segmenter(checkpoint, Device("cpu")); }),
              AllOf(HasSubstr("'swatch'"), HasSubstr("warploom imagine")));
}

TEST_F(NewKind, IsSavedAndOpenedAgain) {
  save_gguf(Checkpoint(folder.path()), folder / "swatch.gguf", {DType::f16});
  EXPECT_THAT(paint(folder / "swatch.gguf"), ElementsAre(255, 0, 255));
}

TEST_F(NewKind, HasItsNamedGraph) {
  const registry::Model model = registry::read_model(Checkpoint(folder.path()), true);
  const registry::NamedGraph& named = registry::kind_of(model.config).graphs.at(0);
  NamedArrays inputs = named.example(model.config);
  EXPECT_EQ(named.build(model, inputs, DType::f32).outputs().at(0).tensor.shape(),
            Shape({1, 1, 3}));
}

TEST_F(NewKind, RunsFromC) {
  warploom_device* device = nullptr;
  warploom_flux2* model = nullptr;
  warploom_image* image = nullptr;
  ASSERT_EQ(warploom_device_open("cpu", nullptr, &device), WARPLOOM_OK);
  ASSERT_EQ(warploom_flux2_open(folder.path().c_str(), device, nullptr, &model), WARPLOOM_OK);
  ASSERT_EQ(warploom_flux2_imagine(model, "rb", nullptr, 0, nullptr, &image), WARPLOOM_OK);
  EXPECT_THAT(std::vector(image->pixels, image->pixels + 3), ElementsAre(255, 0, 255));
  warploom_free(image);
  warploom_free(model);
  warploom_free(device);
}

TEST(Registry, TheManualShowsTheKindThatIsTested) {
  const std::string source = read_text_file(source_path("tests/models/swatch.h"));
  EXPECT_THAT(read_text_file(source_path("docs/internals/extending.md")),
              HasSubstr(source.substr(source.find("#include"))));
}

TEST(Registry, FilesWithoutAModelTypeAreRecognised) {
  const auto tasks = [](const std::filesystem::path& model) { return tasks_of(Checkpoint(model)); };
  EXPECT_THAT(tasks(whisper_fixture()), ElementsAre(Task::transcribe));
  EXPECT_THAT(tasks(flux2_fixture("klein")), ElementsAre(Task::imagine));
  EXPECT_THAT(tasks(source_path("tests/fixtures/torch/sam3.pt")), ElementsAre(Task::segment));
}

}  // namespace
}  // namespace warploom::test
