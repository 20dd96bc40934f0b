#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "compile/kernel.h"

namespace warploom::vulkan {

/// A storage whose address a shader is given.
struct Operand {
  compile::StorageId storage = compile::no_storage;  ///< With none, the module's workspace.
  bool is_paged = false;                             ///< The address is that of the page table.

  bool operator==(const Operand&) const = default;
};

/// GLSL for one dispatch. Addresses and the number of rows are arguments, so layers that do the
/// same work have the same source.
struct Shader {
  std::string source;
  std::vector<Operand> operands;
  std::int64_t groups = 1;
  std::int64_t rows = 0;
  std::size_t workspace_bytes = 0;
};

/// The push constants; see shaders/prelude.glsl. They fill the 128 bytes that every device has.
struct Arguments {
  static constexpr std::size_t inline_operands = 12;

  std::uint64_t fault = 0;
  std::uint32_t step = 0;
  std::uint32_t groups = 0;
  std::uint64_t rows = 0;
  std::uint64_t more_operands = 0;  ///< The address of a table with those that do not fit here.
  std::array<std::uint64_t, inline_operands> operands{};
};
static_assert(sizeof(Arguments) == 128);

}  // namespace warploom::vulkan
