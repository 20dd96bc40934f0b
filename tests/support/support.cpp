#include "support/support.h"

#include <cmath>
#include <cstdlib>
#include <limits>
#include <random>

#include "warploom/error.h"

namespace warploom::test {
namespace {

/// The default voice detector would depend on the hub and its cache.
[[maybe_unused]] const int voice_is_fixed = setenv("WARPLOOM_VAD", "builtin", 1);

}  // namespace

std::filesystem::path source_path(const std::filesystem::path& relative) {
  // The variable lets test programs run on another machine than the one that built them.
  const char* moved = std::getenv("WARPLOOM_SOURCE_DIR");
  return std::filesystem::path(moved != nullptr ? moved : WARPLOOM_SOURCE_DIR) / relative;
}

Array random_floats(const Shape& shape, std::uint32_t seed, float scale) {
  std::mt19937 generator(seed);
  std::normal_distribution<float> normal(0, scale);
  Array array(DType::f32, shape);
  for (float& value : array.mutable_values<float>()) value = normal(generator);
  return array;
}

double relative_error(const Array& actual, const Array& expected) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  if (actual.shape() != expected.shape()) return infinity;
  const Array actual_floats = actual.to(DType::f32);
  const Array expected_floats = expected.to(DType::f32);
  const float* got = actual_floats.values<float>().data();
  double difference = 0;
  double norm = 0;
  for (const double wanted : expected_floats.values<float>()) {
    const double value = *got++;
    if (std::isfinite(wanted) && std::isfinite(value)) {
      difference += (value - wanted) * (value - wanted);
      norm += wanted * wanted;
    } else if (value != wanted && !(std::isnan(value) && std::isnan(wanted))) {
      return infinity;
    }
  }
  return difference == 0 ? 0 : std::sqrt(difference / norm);
}

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

TemporaryFolder::TemporaryFolder() {
  std::string name = (std::filesystem::temp_directory_path() / "warploom-test-XXXXXX").string();
  if (mkdtemp(name.data()) == nullptr) throw Error(ErrorKind::io, "cannot create " + name);
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace warploom::test
