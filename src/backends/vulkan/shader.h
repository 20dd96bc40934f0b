#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "compile/kernel.h"

namespace warploom::vulkan {

/// A storage whose address a shader is given, or a size that varies.
struct Operand {
  compile::StorageId storage = compile::no_storage;  ///< With none, the module's workspace.
  bool is_paged = false;                             ///< The address is that of the page table.
  std::optional<std::int64_t> size;
  std::int64_t offset = 0;    ///< Bytes to add to the address.
  bool is_codebooks = false;  ///< In place of a storage, the codebooks of the quantised formats.

  bool operator==(const Operand&) const = default;
};

/// GLSL for one dispatch. Addresses, the number of rows and sizes that vary are arguments, so
/// layers and calls that do the same work have the same source.
struct Shader {
  std::string source;
  std::vector<Operand> operands;
  std::int64_t groups = 1;
  std::int64_t rows = 0;
  std::size_t workspace_bytes = 0;
};

struct Faults {
  std::uint32_t bad_index = 0;  ///< One more than the step that met one.
  std::uint32_t overflow = 0;
};

/// The push constants; see shaders/prelude.glsl. They fill the 128 bytes that every device has.
struct Arguments {
  static constexpr std::size_t inline_operands = 11;

  std::uint64_t faults = 0;  ///< The address of a Faults.
  std::uint32_t step = 0;
  std::uint32_t first_group = 0;
  std::uint32_t end_group = 0;
  std::uint64_t rows = 0;
  std::uint64_t more_operands = 0;  ///< The address of a table with those that do not fit here.
  std::array<std::uint64_t, inline_operands> operands{};
};
static_assert(sizeof(Arguments) == 128);

}  // namespace warploom::vulkan
