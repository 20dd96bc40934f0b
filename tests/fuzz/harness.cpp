#include "harness.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "base/fail.h"
#include "base/files.h"
#include "base/utf8.h"
#include "formats/weight_store.h"
#include "ir/element.h"
#include "ir/rewrite.h"

namespace warploom::fuzz {
namespace {

namespace fs = std::filesystem;

struct OwnFolder {
  OwnFolder() { create_folder(path); }
  ~OwnFolder() {
    std::error_code ignored;
    fs::remove_all(path, ignored);
  }

  fs::path path = fs::temp_directory_path() / fmt::format("warploom-fuzz-{}", getpid());
};

}  // namespace

void expect(bool holds, const char* property) {
  if (holds) return;
  std::fprintf(stderr, "this does not hold: %s\n", property);
  std::abort();
}

const fs::path& folder() {
  static const OwnFolder own;
  return own.path;
}

fs::path put_file(const fs::path& name, std::string_view bytes) {
  const File file(folder() / name, O_WRONLY | O_CREAT);
  file.write(bytes);
  file.truncate(std::ssize(bytes));
  return file.path();
}

void use(const Weights& weights) {
  for (const auto& [name, stored] : weights.store().weights) {
    if (!stored.unsupported_type.empty()) continue;
    const Array array = weights.array(name);
    expect(array.type() == weights.type(name), "a weight has its stated type");
    if (array.size() == 0) continue;
    ir::read_element(array.dtype(), array.bytes().data(), 0);
    ir::read_element(array.dtype(), array.bytes().data(), array.size() - 1);
    weights.tensor(name);
  }
}

void use(const GraphModel& model) {
  model.summary();
  NamedArrays inputs;
  for (const ModelPort& port : model.inputs()) {
    Shape shape;
    for (const ModelAxis& axis : port.axes.value_or(std::vector<ModelAxis>())) {
      shape.push_back(axis.size.value_or(2));
    }
    if (element_count(shape) > 1 << 16) return;
    inputs[port.name] = Array(port.dtype, shape);
  }
  ir::lower(model.specialise(inputs).graph);
}

void use(const Tokenizer& tokenizer) {
  constexpr std::string_view text =
      " It's <s>the<|endoftext|> (x):\n-> 1234567  e\u0301\u00E9\t\u4F60\U0001F600 <mask> \r\n";
  std::vector<TokenId> ids = tokenizer.encode(text, {.match_special = true});
  tokenizer.encode(text, {.add_special = true});
  for (TokenId id = 0; id < std::min(tokenizer.size(), 8); ++id) ids.push_back(id);

  TextStream stream(tokenizer);
  std::string streamed;
  for (const TokenId id : ids) streamed += stream.push(id);
  streamed += stream.finish();
  expect(is_utf8(streamed), "a stream gives UTF-8");
  expect(streamed == tokenizer.decode(ids), "a stream gives what decode does");
  tokenizer.end_tokens();
}

}  // namespace warploom::fuzz

extern "C" int LLVMFuzzerTestOneInput(  // NOLINT(readability-identifier-naming)
    const std::uint8_t* data, std::size_t size) {
  using namespace warploom;
  try {
    fuzz::consume({reinterpret_cast<const char*>(data), size});
  } catch (const Error& error) {
    fuzz::expect(error.kind() != ErrorKind::internal && error.kind() != ErrorKind::out_of_memory,
                 error.what());
  }
  return 0;
}
