#include "formats/mmproj_file.h"

#include <gtest/gtest.h>

namespace warploom::formats {
namespace {

TEST(MmprojFile, IsTheOneWhoseNameFitsBest) {
  const std::vector<std::string> files{"gemma-3-4b-it-Q4_K_M.gguf",
                                       "mmproj-gemma-3-12b-it-f16.gguf",
                                       "mmproj-model-f16-4B.gguf",
                                       "mmproj-Qwen3VL-2B-Instruct-Q8_0.gguf",
                                       "mmproj-Qwen3VL-2B-Instruct-F16.gguf",
                                       "Qwen3.5-2B.mmproj-Q8_0.gguf",
                                       "mmproj-Qwen3.5-9B.txt"};
  EXPECT_EQ(mmproj_for("gemma-3-4b-it-Q4_K_M.gguf", files, false), files[2]);
  EXPECT_EQ(mmproj_for("gemma-3-12b-it-q4_0.gguf", files, false), files[1]);
  EXPECT_EQ(mmproj_for("Qwen3VL-2B-Instruct-Q8_0.gguf", files, false), files[4]);
  EXPECT_EQ(mmproj_for("Qwen3.5-2B.Q4_K_S.gguf", files, false), files[5]);
  EXPECT_EQ(mmproj_for("Qwen3.5-9B.Q4_K_S.gguf", files, false), "");
}

TEST(MmprojFile, NeedNotNameItsModel) {
  EXPECT_EQ(mmproj_for("Q4/a-00001-of-00002.gguf", {"mmproj-F32.gguf", "mmproj-BF16.gguf"}, false),
            "mmproj-BF16.gguf");
  EXPECT_EQ(mmproj_for("a.gguf", {"mmproj-f16.gguf", "mmproj-a-q8_0.gguf"}, false),
            "mmproj-a-q8_0.gguf");
  EXPECT_EQ(mmproj_for("a.gguf", {"b-mmproj.gguf"}, true), "b-mmproj.gguf");
  EXPECT_EQ(mmproj_for("a.gguf", {"a.gguf", "../mmproj.gguf"}, true), "");
}

}  // namespace
}  // namespace warploom::formats
