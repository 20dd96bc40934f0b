// Files past each limit of docs/reference/limits.md are refused by name, in 4 GiB of address space.

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/resource.h>

#include <nlohmann/json.hpp>

#include "cli/program.h"
#include "support/file_bytes.h"

namespace warploom::test {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using namespace proto;
using nlohmann::json;
using testing::HasSubstr;

constexpr std::uint64_t mebi = 1 << 20;

class Limits : public ProgramTest {
 protected:
  Limits() { fs::copy(source_path("tests/fixtures/decoder/chat"), checkpoint); }

  std::string refusal(Arguments arguments) const {
    arguments.insert(arguments.end(), {"--device=cpu", "--threads=1"});
    rlimit usual{};
    getrlimit(RLIMIT_AS, &usual);
#ifndef __SANITIZE_ADDRESS__  // Its shadow memory takes terabytes of addresses.
    const rlimit capped{std::min<rlim_t>(4096 * mebi, usual.rlim_cur), usual.rlim_max};
    setrlimit(RLIMIT_AS, &capped);
#endif
    std::string message = refuse(arguments);
    setrlimit(RLIMIT_AS, &usual);
    return message;
  }

  /// Zeros, which take no room on the disk, fill it up to `size`.
  std::string put(const std::string& name, const std::string& start, std::uint64_t size = 0) const {
    File(checkpoint / name, O_WRONLY | O_CREAT | O_TRUNC).write(start);
    if (size > 0) fs::resize_file(checkpoint / name, size);
    return checkpoint / name;
  }

  std::string chat_with(const std::string& name, const std::string& start,
                        std::uint64_t size = 0) const {
    put(name, start, size);
    return refusal({"generate", "Hi there", "--max-tokens=1", "--model", checkpoint});
  }

  std::string chat_with_changed(const std::string& name, const std::string& patch) const {
    json contents = json::parse(read_text_file(source_path("tests/fixtures/decoder/chat") / name));
    contents.merge_patch(json::parse(patch));
    return chat_with(name, contents.dump());
  }

  std::string gguf(std::uint64_t tensors, std::uint64_t keys, const std::string& rest) const {
    const std::string start = "GGUF" + bytes_of(3, tensors, keys) + rest;
    return refusal({"generate", "Hi", "--model", put("m.gguf", start, 1024 * mebi)});
  }

  std::string onnx(const std::string& graph) const {
    return refusal({"run", put("m.onnx", model(graph)), "--output-dir", out});
  }

  std::string npy(const std::string& start, std::uint64_t size = 0) const {
    return refusal({"run", source_path("tests/fixtures/onnx/settings/model.onnx"), "--output-dir",
                    out, "--input", "x=" + put("x.npy", "\x93NUMPY\2\0"s + start, size)});
  }

  std::string image(const std::string& start, std::uint64_t size = 0) const {
    return refusal({"segment", put("image", start, size), "--text=a", "--output-dir", out,
                    "--model", source_path("tests/fixtures/sam3/published")});
  }

  /// A loop around `body`, in which `s` is a long string and `l` a long list.
  std::string looping(const std::string& body) const {
    return chat_with("chat_template.jinja",
                     "{% set s = 'a' * 500000 %}{% set l = range(99999) %}{% for i in l %}" + body +
                         "{% endfor %}");
  }

  const fs::path checkpoint = folder / "model";
};

TEST_F(Limits, ConfigSize) {
  EXPECT_THAT(chat_with("config.json", "{", 8192 * mebi), HasSubstr("is 32 MiB"));
}

TEST_F(Limits, AConfigThatNeverEnds) {
  fs::remove(checkpoint / "config.json");
  fs::create_symlink("/dev/zero", checkpoint / "config.json");
  EXPECT_THAT(refusal({"generate", "Hi", "--model", checkpoint}), HasSubstr("not a regular file"));
}

TEST_F(Limits, JsonNestingAndValues) {
  EXPECT_THAT(chat_with("config.json", repeated("[", mebi)), HasSubstr("64 levels"));
  const std::string long_key = "{\"" + repeated("k", mebi) + "\":[";
  EXPECT_THAT(chat_with("config.json", long_key + repeated("[],", 2 * mebi)),
              HasSubstr("more than 1048576 JSON values"));
}

TEST_F(Limits, LayersAndSizes) {
  EXPECT_THAT(chat_with_changed("config.json", R"({"num_hidden_layers": 1000000000})"),
              HasSubstr("'num_hidden_layers' is 1000000000, and must be from 1 to 1024"));
  EXPECT_THAT(chat_with_changed("config.json", R"({"vocab_size": 4611686018427387904})"),
              HasSubstr("must be from 1 to 16777216"));
}

TEST_F(Limits, SafetensorsHeaderAndShapes) {
  const auto with_shape = [&](const std::string& shape) {
    return chat_with(
        "model.safetensors",
        safetensors(R"({"w": {"dtype": "U8", "data_offsets": [0, 0], "shape": [)" + shape + "]}}",
                    ""));
  };
  EXPECT_THAT(chat_with("model.safetensors", bytes_of(512 * mebi) + "{", 1024 * mebi),
              HasSubstr("at most 100000000 bytes"));
  EXPECT_THAT(with_shape(repeated("1,", 32) + "0"), HasSubstr("33 axes, and the limit is 32"));
  EXPECT_THAT(with_shape("0, 4294967297"), HasSubstr("an axis past the limit"));
}

TEST_F(Limits, GgufTablesListsAndHeader) {
  const std::string key = bytes_of(std::uint64_t{1}) + "k";
  EXPECT_THAT(gguf(2 * mebi, 0, ""), HasSubstr("more than 1048576 tensors"));
  EXPECT_THAT(gguf(0, 2 * mebi, ""), HasSubstr("more than 1048576 keys"));
  EXPECT_THAT(gguf(0, 1, key + bytes_of(9, 0, 512 * mebi)), HasSubstr("items in its lists"));
  EXPECT_THAT(gguf(0, 1, key + bytes_of(8, 512 * mebi)), HasSubstr("bytes in its header"));
  EXPECT_THAT(gguf(0, 1, key + bytes_of(9) + repeated(bytes_of(9, std::uint64_t{1}), 99)),
              HasSubstr("more than 8 levels"));
}

TEST_F(Limits, NpyHeaderAndRank) {
  EXPECT_THAT(npy(bytes_of(1 << 29), 1024 * mebi), HasSubstr("the limit is 65536"));
  const std::string dict =
      "{'descr': '<f4', 'fortran_order': False, 'shape': (" + repeated("1,", 33) + ")}";
  EXPECT_THAT(npy(bytes_of(static_cast<int>(dict.size())) + dict + "four"), HasSubstr("33 axes"));
}

TEST_F(Limits, OnnxParts) {
  EXPECT_THAT(onnx(repeated(part(1, ""), 4 * mebi)), HasSubstr("more than 1048576 nodes"));
}

TEST_F(Limits, OnnxStructure) {
  EXPECT_THAT(onnx(part(1, repeated(part(5, ""), 4 * mebi))), HasSubstr("more than 256 MiB"));
}

TEST_F(Limits, OnnxNestingAndShapes) {
  std::string graph;
  for (int level = 0; level < 40; ++level) graph = node("If", {"c"}, "y", part(5, part(6, graph)));
  EXPECT_THAT(onnx(graph), HasSubstr("nests more than 100 levels"));
  EXPECT_THAT(onnx(floats("y", Shape(33, 1), {1})), HasSubstr("33 axes"));
  const std::string zeros = node("ConstantOfShape", {"shape"}, "y");
  EXPECT_THAT(onnx(integers("shape", Shape(33, 1)) + zeros), HasSubstr("33 axes"));
  EXPECT_THAT(onnx(integers("shape", {0, 1LL << 50}) + zeros), HasSubstr("an axis past the limit"));
}

TEST_F(Limits, OnnxExternalDataThatIsUsedOverAndOver) {
  put("data", "", mebi);
  const std::string external = number(14, 1) + part(13, part(1, "location") + part(2, "data"));
  EXPECT_THAT(onnx(repeated(tensor("y", 9, {60000}, external), 100000)), HasSubstr("4 times over"));
}

TEST_F(Limits, OnnxWorkDuringImport) {
  const auto zeros = [](const std::string& name, const Shape& shape) {
    return integers(name + "_shape", shape) + node("ConstantOfShape", {name + "_shape"}, name);
  };
  EXPECT_THAT(onnx(zeros("x", {1, 1, 60000}) + zeros("w", {1, 1, 30000}) +
                   node("Conv", {"x", "w"}, "a") + node("NonZero", {"a"}, "y")),
              HasSubstr("working out the model's shapes takes more"));
  EXPECT_THAT(onnx(zeros("x", {2}) + integers("pads", {1 << 30, 0}) +
                   node("Pad", {"x", "pads"}, "y", word("mode", "edge"))),
              HasSubstr("cannot allocate 4294967304 bytes"));
  EXPECT_THAT(onnx(zeros("a", {1, 1 << 30}) + zeros("b", {1 << 30, 1}) +
                   node("MatMulInteger", {"a", "b"}, "y")),
              HasSubstr("a sum of 1073741824 products"));
}

TEST_F(Limits, ImagePixelsAndBytes) {
  const auto png = [](const std::string& header) {
    return "\x89PNG\r\n\x1A\n\0\0\0\rIHDR"s + header + "\0\0\0\0IDAT"s;
  };
  EXPECT_THAT(image(png("\0\1\0\0\0\1\0\0\x08\2\0\0\0\xE3\xE6\xA7\xB4"s)),
              HasSubstr("65536x65536 pixels"));
  EXPECT_THAT(image(png("\4\0\0\0\0\0\0\1\x08\2\0\0\0\xBF\x0C\x52\x76"s)),
              HasSubstr("1000000 on a side"));
  EXPECT_THAT(image("\xFF\xD8\xFF", 8192 * mebi), HasSubstr("more than 1073741824 bytes"));
}

TEST_F(Limits, JpegScansAfterManySegments) {
  std::string bytes = read_text_file(source_path("tests/fixtures/images/progressive.jpg"));
  const std::size_t last_scan = bytes.rfind("\xFF\xDA");
  bytes.insert(last_scan, repeated(bytes.substr(last_scan, bytes.size() - 2 - last_scan), 300));
  bytes.insert(2, repeated("\xFF\xE1\0\2"s, mebi));
  EXPECT_THAT(image(bytes), HasSubstr("310 scans, and the limit is 256"));
}

TEST_F(Limits, TokenizerSizeAndTokens) {
  EXPECT_THAT(chat_with("tokenizer.json", "{", 8192 * mebi), HasSubstr("is 128 MiB"));
  const auto with = [&](const std::string& patch) {
    return chat_with_changed("tokenizer.json", patch);
  };
  const std::string name = repeated("a", 2000);
  EXPECT_THAT(with(R"({"model": {"vocab": {"z": 4194305}}})"), HasSubstr("between 0 and 4194304"));
  EXPECT_THAT(with(R"({"added_tokens": [{"id": 1, "content": ")" + name + "\"}]}"),
              HasSubstr("the limit is 1024"));
  EXPECT_THAT(with(R"({"model": {"unk_token": ")" + name + "\"}}"), HasSubstr("over 1024 bytes"));
  EXPECT_THAT(with(R"({"post_processor": {"type": "TemplateProcessing",
                       "single": [{"SpecialToken": {"id": "a"}}],
                       "special_tokens": {"a": {"ids": [)" +
                   repeated("1,", 2000) + "1]}}}}"),
              HasSubstr("adds more than 1024 tokens"));
}

TEST_F(Limits, TokenizerStages) {
  const auto with = [&](const char* key, const char* plural, const std::string& stage, int count) {
    return chat_with_changed("tokenizer.json",
                             fmt::format(R"({{"{}": {{"type": "Sequence", "{}": [{}{}]}}}})", key,
                                         plural, repeated(stage + ",", count - 1), stage));
  };
  const std::string doubling = R"({"type": "Replace", "pattern": {"Regex": "."}, "content": "aa"})";
  EXPECT_THAT(with("normalizer", "normalizers", doubling, 65), HasSubstr("more than 64 stages"));
  EXPECT_THAT(with("normalizer", "normalizers", doubling, 64), HasSubstr("32 times as long"));
  EXPECT_THAT(with("decoder", "decoders", doubling, 64), HasSubstr("32 times as long"));
  EXPECT_THAT(with("pre_tokenizer", "pretokenizers", R"({"type": "ByteLevel"})", 64),
              HasSubstr("32 times as long"));
}

TEST_F(Limits, TemplateSizeNestingAndValues) {
  const auto with = [&](const std::string& source) {
    return chat_with("chat_template.jinja", source);
  };
  EXPECT_THAT(with(repeated("a", 2 * mebi)), HasSubstr("the limit is 1 MiB"));
  EXPECT_THAT(with(repeated("{% if a %}", 1000)), HasSubstr("nesting this deep"));
  EXPECT_THAT(with("{{ " + repeated("a", 300) + " }}"), HasSubstr("a name is over 256 bytes"));
  EXPECT_THAT(with("{{ ('a' * 9999) * 9999 }}"), HasSubstr("more than 32 MiB"));
  EXPECT_THAT(with("{{ [[[1]]] | tojson(indent=30000000) }}"), HasSubstr("more than 32 MiB"));
}

class TemplateWork : public Limits, public testing::WithParamInterface<const char*> {};

TEST_P(TemplateWork, IsLimited) {
  EXPECT_THAT(looping(fmt::format("{{% set x = {} %}}", GetParam())), HasSubstr("too many steps"));
}

INSTANTIATE_TEST_SUITE_P(, TemplateWork,
                         testing::Values("'a' * 9999999", "s ~ s", "s | upper", "s | tojson",
                                         "s | list", "s.split('a')", "s.strip('b' * 99999 ~ 'a')",
                                         "s[:99999] ~ 'b' in s", "l | select('in', l)",
                                         "l | map(attribute=s)", "l | join", "range(99999)",
                                         "l | sort", "l | unique", "l | string", "s.title()",
                                         "s.rfind(s[:99999] ~ 'b')", "'{:9999999}'.format(1)"));

}  // namespace
}  // namespace warploom::test
