#pragma once

// Sizes that a graph need not know until it is called.

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "warploom/types.h"

namespace warploom {

namespace ir {
struct Polynomial;
}

using NamedSizes = std::map<std::string, std::int64_t, std::less<>>;

/// A number, or an expression over named sizes, such as `past + tokens`. A named size is never
/// negative, and may be zero.
///
/// While a graph is built, two dims are equal only if they are so at every size. An order that
/// depends on the sizes cannot be asked for, and throws, as does the conversion to a number.
class Dim {
 public:
  Dim() = default;
  Dim(std::int64_t number) : number_(number) {}

  /// A size that each call of a Function gives.
  Dim(const std::string& name);
  template <std::size_t length>
  Dim(const char (&name)[length]) : Dim(std::string(name)) {}  // NOLINT(modernize-avoid-c-arrays)

  bool is_number() const { return polynomial_ == nullptr; }
  operator std::int64_t() const { return is_number() ? number_ : pin(); }

  /// Its value, given those of its named sizes.
  std::int64_t at(const NamedSizes& sizes) const;

  /// Whether it follows from named sizes, even if they have since been replaced by numbers.
  bool varies() const { return varies_; }

  enum class Operation { add, subtract, multiply, divide, remainder, min, max };
  enum class Relation { equal, less_equal };

  /// What the operators below do.
  static Dim apply(Operation operation, const Dim& a, const Dim& b);
  static bool test(Relation relation, const Dim& a, const Dim& b) {
    if (!a.is_number() || !b.is_number()) return decide(relation, a, b);
    return relation == Relation::equal ? a.number_ == b.number_ : a.number_ <= b.number_;
  }

  Dim& operator+=(const Dim& other) { return *this = apply(Operation::add, *this, other); }
  Dim& operator-=(const Dim& other) { return *this = apply(Operation::subtract, *this, other); }
  Dim& operator*=(const Dim& other) { return *this = apply(Operation::multiply, *this, other); }
  Dim& operator/=(const Dim& other) { return *this = apply(Operation::divide, *this, other); }
  Dim operator-() const { return apply(Operation::subtract, 0, *this); }

 private:
  friend struct ir::Polynomial;

  std::int64_t pin() const;
  static bool decide(Relation relation, const Dim& a, const Dim& b);

  std::int64_t number_ = 0;
  std::shared_ptr<const ir::Polynomial> polynomial_;
  bool varies_ = false;
};

/// Two dims, or a dim and an integer.
template <typename A, typename B>
concept DimOperands = (std::same_as<A, Dim> && (std::same_as<B, Dim> || std::integral<B>)) ||
                      (std::integral<A> && std::same_as<B, Dim>);

// Division rounds down, and gives zero for a divisor of zero.
// clang-format off
template <typename A, DimOperands<A> B> Dim operator+(const A& a, const B& b) { return Dim::apply(Dim::Operation::add, a, b); }
template <typename A, DimOperands<A> B> Dim operator-(const A& a, const B& b) { return Dim::apply(Dim::Operation::subtract, a, b); }
template <typename A, DimOperands<A> B> Dim operator*(const A& a, const B& b) { return Dim::apply(Dim::Operation::multiply, a, b); }
template <typename A, DimOperands<A> B> Dim operator/(const A& a, const B& b) { return Dim::apply(Dim::Operation::divide, a, b); }
template <typename A, DimOperands<A> B> Dim operator%(const A& a, const B& b) { return Dim::apply(Dim::Operation::remainder, a, b); }
template <typename A, DimOperands<A> B> Dim min(const A& a, const B& b) { return Dim::apply(Dim::Operation::min, a, b); }
template <typename A, DimOperands<A> B> Dim max(const A& a, const B& b) { return Dim::apply(Dim::Operation::max, a, b); }

template <typename A, DimOperands<A> B> bool operator==(const A& a, const B& b) { return Dim::test(Dim::Relation::equal, a, b); }
template <typename A, DimOperands<A> B> bool operator<=(const A& a, const B& b) { return Dim::test(Dim::Relation::less_equal, a, b); }
template <typename A, DimOperands<A> B> bool operator>=(const A& a, const B& b) { return b <= a; }
template <typename A, DimOperands<A> B> bool operator<(const A& a, const B& b) { return !(b <= a); }
template <typename A, DimOperands<A> B> bool operator>(const A& a, const B& b) { return !(a <= b); }
// clang-format on

/// A shape whose sizes may be named.
struct Dims : std::vector<Dim> {
  using std::vector<Dim>::vector;
  Dims(std::initializer_list<Dim> dims) : std::vector<Dim>(dims) {}
  Dims(const Shape& shape) : std::vector<Dim>(shape.begin(), shape.end()) {}

  bool are_numbers() const;
  /// Throws unless they are.
  Shape numbers() const { return {begin(), end()}; }
};

bool operator==(const Dims& a, const Dims& b);

/// A TensorType whose sizes may be named.
struct TensorSpec {
  TensorSpec() = default;
  TensorSpec(DType dtype, Dims shape) : dtype(dtype), shape(std::move(shape)) {}
  TensorSpec(const TensorType& type) : dtype(type.dtype), shape(type.shape) {}

  /// These throw unless the sizes are numbers.
  TensorType type() const { return {dtype, shape.numbers()}; }
  std::size_t bytes() const { return type().bytes(); }

  DType dtype = DType::f32;
  Dims shape;
};

bool operator==(const TensorSpec& a, const TensorSpec& b);

/// The number of elements.
Dim product(const Dims& shape);

std::string text_of(const Dim& dim);
std::string text_of(const Dims& shape);
std::string text_of(const TensorSpec& spec);

// As templates, these leave a braced list to the functions on a Shape.
template <std::same_as<Dims> T>
Dim element_count(const T& shape) {
  return product(shape);
}
template <typename T>
  requires std::same_as<T, Dim> || std::same_as<T, Dims> || std::same_as<T, TensorSpec>
std::string to_string(const T& sized) {
  return text_of(sized);
}

}  // namespace warploom
