#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

#include "backends/vulkan/adapter.h"
#include "backends/vulkan/shader.h"
#include "compile/program.h"

namespace warploom::vulkan {

/// What a generator knows besides its own step.
struct Surroundings {
  const Limits& limits;
  const compile::Program& program;
};

/// A number that can be added to, or multiply, an `Index`. Negative ones wrap around.
std::string index_literal(std::int64_t value);

/// Assembles a shader: the prelude, constants, access to the operands, and then the code that is
/// added, which must define run(). Offsets have the unsigned type `Index`, of 32 bits if they fit.
class ShaderWriter {
 public:
  ShaderWriter(const Surroundings& surroundings, std::int64_t threads)
      : surroundings_(surroundings), threads_(threads) {}

  template <typename... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    add(fmt::format(format, std::forward<Args>(args)...));
  }
  void add(std::string_view code) { code_.append(code) += '\n'; }
  /// One that varies is a variable, and no constant expression.
  void constants(std::initializer_list<std::pair<std::string_view, Dim>> values);

  /// An expression of type `type` for a size: a literal, or a new argument if it varies.
  std::string size(const Dim& dim, std::string_view type = "Index");
  /// See gpu::axis_offset.
  std::string axis_offset(const compile::Axis& axis, std::string_view index);

  /// Makes `Index` wide enough for this number.
  void reach(std::int64_t index);
  /// Adds shaders/matrices.glsl, for operands of this type.
  void use_matrices(DType dtype);
  /// Defines workspace(byte), which gives an address in memory that lasts for the step.
  void use_workspace(std::size_t bytes);

  // Expressions for 1 or 4 elements, `offset` after the view's first. Four must move in vectors.
  std::string load(const compile::View& view, std::string_view offset, int count = 1);
  std::string store(const compile::View& view, std::string_view offset, std::string_view value,
                    int count = 1);

  /// Defines NAME_row(i0, ...), the offset of a run along the last axis, and NAME_read(row, at,
  /// present, values), which gives `quads` vec4s from a multiple of their length on. They are zero
  /// unless `present`, which `at` past the end must not be, and zero past the end.
  void add_reader(std::string_view name, const compile::View& view, int quads);
  /// Like add_reader, and defines NAME_packed, which gives the values as `element`s in uvec4s.
  void add_packed_reader(std::string_view name, const compile::View& view, int quads,
                         DType element);
  /// Defines NAME_row, and NAME_write(row, at, four), which stops at the end of the row.
  void add_writer(std::string_view name, const compile::View& view);

  /// Defines a function of i0, i1 and so on that gives an element, or `otherwise` if there is none.
  void add_element(std::string_view signature, const std::optional<compile::View>& view,
                   std::string_view otherwise);
  /// Defines NAME(i) and set_NAME(i, value) for a dense view, which may be in the workspace.
  void add_array(std::string_view name, const compile::View& view);
  /// Defines an Index whose value is an argument.
  void add_size(std::string_view name, std::int64_t value);

  Shader finish(std::int64_t groups, std::int64_t rows = 0);

 private:
  /// The offset, in a reader or a writer, of the element `ahead` after `at`.
  std::string along(const compile::View& view, std::string_view ahead);
  std::string length_of(const compile::View& view);
  std::size_t operand_of(const compile::View& view);
  void add_codebooks();
  bool is_paged(compile::StorageId storage) const;
  std::size_t add_operand(const Operand& operand);
  /// Even if it is there already.
  std::size_t append_operand(const Operand& operand);
  std::string address(const compile::View& view, std::string_view offset);
  /// The sixteen values around an element of a quantised view, and the element's number.
  std::pair<std::string, std::string> decoded(const compile::View& view, std::string_view offset);
  void add_row_function(std::string_view name, const compile::View& view);
  std::string read_quads(const compile::View& view, int quads);
  std::string read_words(const compile::View& view, int word);

  const Surroundings& surroundings_;
  std::int64_t threads_;
  Shader shader_;
  std::string extensions_, accessors_, code_;
  bool is_wide_ = false;
  bool decodes_ = false;
};

}  // namespace warploom::vulkan
