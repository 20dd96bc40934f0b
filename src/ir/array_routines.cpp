#include "ir/array_routines.h"

#include <cmath>
#include <numeric>

#include "ir/rules.h"

namespace warploom::ir {
namespace {

bool is_among(const Tensor& x, std::initializer_list<DType> dtypes) {
  return std::ranges::count(dtypes, x.dtype()) != 0;
}

/// The indices that sort `n` values.
std::vector<std::int64_t> order_of(const Number* values, std::int64_t n, bool descending) {
  std::vector<std::int64_t> order(n);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](std::int64_t i, std::int64_t j) {
    const Number a = values[descending ? j : i], b = values[descending ? i : j];
    return a < b || (std::isnan(b) && !std::isnan(a));
  });
  return order;
}

}  // namespace

// ---- Scatter ----

std::string Scatter::attributes() const {
  return fmt::format("{}{}", combine ? traits(*combine).name : "replace",
                     from_end ? " from end" : "");
}

Types Scatter::infer(Inputs inputs) const {
  const Tensor &target = inputs[x], &places = inputs[indices], &given = inputs[updates];
  require(target.rank() == 3 && places.rank() == 3 && given.rank() == 3, "needs three axes");
  require(places.dtype() == DType::i64 && given.dtype() == target.dtype(),
          "needs i64 indices, and updates of the type of x");
  require(!combine || is_among(target, {DType::f32, DType::f64, DType::i32, DType::i64}),
          "combines only f32, f64, i32 and i64");
  require(can_equal(given.dims(), with_size(target.dims(), 1, places.dim(1))) &&
              broadcasts_to(places.dims(), given.dims()),
          "the updates and indices do not fit x");
  return {target.spec()};
}

std::vector<Numbers> Scatter::define(Inputs inputs, const std::vector<Numbers>& values) const {
  const std::int64_t n = inputs[x].size(1), inner = inputs[x].size(2);
  const Shape& places = inputs[indices].shape();
  Numbers y = values[x];
  for (std::int64_t at = 0; at < std::ssize(values[updates]); ++at) {
    const std::int64_t o = at / inner / places[1], j = at / inner % places[1], i = at % inner;
    const auto given = static_cast<std::int64_t>(
        values[indices][(o % places[0] * places[1] + j) * places[2] + i % places[2]]);
    const std::int64_t index = from_end && given < 0 ? given + n : given;
    if (index < 0 || index >= n) reject("index {} is out of range for size {}", given, n);
    Number& element = y[(o * n + index) * inner + i];
    const Number update = values[updates][at];
    element = combine ? evaluate(*combine, inputs[x].dtype(), std::array{element, update}) : update;
  }
  return {y};
}

// ---- Argsort ----

std::string Argsort::attributes() const {
  return fmt::format("{}{}", descending ? "descending" : "ascending",
                     limit ? fmt::format(" k={}", *limit) : "");
}

Types Argsort::infer(Inputs inputs) const {
  const Tensor& x = inputs[0];
  require(x.rank() == 2 && is_among(x, {DType::f32, DType::f64, DType::i32, DType::i64}),
          "needs f32, f64, i32 or i64 [rows, n]");
  require(!limit || (*limit >= 0 && can_fit(*limit, x.dim(1))), "k is {}, and the axis has size {}",
          limit.value_or(0), x.dim(1));
  return {{DType::i64, {x.dim(0), limit ? Dim(*limit) : x.dim(1)}}};
}

std::vector<Numbers> Argsort::define(Inputs inputs, const std::vector<Numbers>& values) const {
  const std::int64_t n = inputs[0].size(1);
  Numbers indices;
  for (std::int64_t row = 0; row < inputs[0].size(0); ++row) {
    const std::vector<std::int64_t> order = order_of(values[0].data() + row * n, n, descending);
    indices.insert(indices.end(), order.begin(), order.begin() + limit.value_or(n));
  }
  return {indices};
}

// ---- PrefixScan ----

std::string_view PrefixScan::name() const {
  constexpr std::array names{"cumsum", "cumprod", "cummin", "cummax", "logcumsumexp"};
  return names.at(static_cast<std::size_t>(kind));
}

std::string PrefixScan::attributes() const {
  return fmt::format("{}{}", reverse ? "reverse" : "forward", exclusive ? " exclusive" : "");
}

Types PrefixScan::infer(Inputs inputs) const {
  const Tensor& x = inputs[0];
  require(x.rank() == 3 && is_among(x, {DType::f32, DType::f64, DType::i64}),
          "needs f32, f64 or i64 [outer, n, inner]");
  require(kind != Kind::logsumexp || is_float(x.dtype()), "needs floats");
  return {x.spec()};
}

Number PrefixScan::neutral(DType dtype) const {
  if (kind == Kind::sum || kind == Kind::product) return kind == Kind::product ? 1 : 0;
  return kind == Kind::min ? range_of(dtype).second : range_of(dtype).first;
}

std::vector<Numbers> PrefixScan::define(Inputs inputs, const std::vector<Numbers>& values) const {
  const DType dtype = inputs[0].dtype();
  const auto combine = [&](Number a, Number b) {
    constexpr std::array ops{ScalarOp::add, ScalarOp::mul, ScalarOp::min, ScalarOp::max,
                             ScalarOp::max};
    const Number y = evaluate(ops.at(static_cast<std::size_t>(kind)), dtype, std::array{a, b});
    if (kind != Kind::logsumexp || std::isinf(y)) return y;
    return y + std::log(std::exp(a - y) + std::exp(b - y));
  };
  const std::int64_t n = inputs[0].size(1), inner = inputs[0].size(2);
  Numbers y(values[0].size());
  for (std::int64_t line = 0; line < inputs[0].size(0) * inner; ++line) {
    Number total = neutral(dtype);
    for (std::int64_t j = 0; j < n; ++j) {
      const std::int64_t at = (line / inner * n + (reverse ? n - 1 - j : j)) * inner + line % inner;
      const Number before = std::exchange(total, combine(total, values[0][at]));
      y[at] = exclusive ? before : total;
    }
  }
  return {y};
}

// ---- Philox ----

Types Philox::infer(Inputs inputs) const {
  require(inputs[0].dtype() == DType::i64 && inputs[0].rank() == 0, "the key must be i64[]");
  require(inputs[1].dtype() == DType::i64 && inputs[1].rank() == 1, "needs i64 counters [n]");
  return {{dtype, {inputs[1].dim(0), 4}}};
}

std::vector<Numbers> Philox::define(Inputs /*inputs*/, const std::vector<Numbers>& values) const {
  const auto key = static_cast<std::int64_t>(values[0][0]);
  Numbers words;
  for (const Number counter : values[1]) {
    for (const std::uint32_t word : philox(key, static_cast<std::int64_t>(counter))) {
      words.push_back(dtype == DType::f32 ? Number{fraction_of(word)}
                                          : static_cast<std::int32_t>(word));
    }
  }
  return {words};
}

// ---- Suppression ----

Types Suppression::infer(Inputs inputs) const {
  const Tensor& given = inputs[scores];
  require(given.dtype() == DType::f32 && given.rank() == 3, "needs f32 scores [batch, classes, n]");
  require_optional(inputs[boxes], "boxes", {DType::f32, {given.dim(0), given.dim(2), 4}});
  require_optional(inputs[threshold], "threshold", {DType::f32, {}});
  require(limit >= 0, "the limit must not be negative");
  return {{DType::i64,
           {given.dim(0), given.dim(1),
            limit > max_sorted_size ? given.dim(2) : min(given.dim(2), limit)}}};
}

std::vector<Numbers> Suppression::define(Inputs inputs, const std::vector<Numbers>& values) const {
  const std::int64_t classes = inputs[scores].size(1), n = inputs[scores].size(2);
  Numbers result;
  for (std::int64_t row = 0; row < inputs[scores].size(0) * classes; ++row) {
    const Number* score = values[scores].data() + row * n;
    const Number* box = values[boxes].data() + row / classes * n * 4;
    std::vector<std::int64_t> kept;
    for (const std::int64_t i : order_of(score, n, true)) {
      const auto hides = [&](std::int64_t j) {
        return overlap_of(box + 4 * i, box + 4 * j) > values[threshold][0];
      };
      if (!std::isnan(score[i]) && std::ranges::none_of(kept, hides)) kept.push_back(i);
    }
    kept.resize(std::min(limit, n), -1);
    result.insert(result.end(), kept.begin(), kept.end());
  }
  return {result};
}

}  // namespace warploom::ir
