#pragma once

// The numbers that GGUF gives to types, and the keys that Warploom adds to it.

#include <array>
#include <cstdint>
#include <string_view>

#include "warploom/types.h"

namespace warploom::formats {

// clang-format off
enum class GgufTag : std::uint8_t {
  u8, i8, u16, i16, u32, i32, f32, boolean, string, array, u64, i64, f64,
};
// clang-format on

struct GgufType {
  DType dtype;
  std::uint32_t number;
  std::uint32_t file_type;  ///< For "general.file_type", if most of a file's tensors are of it.
};

constexpr auto gguf_types = std::to_array<GgufType>({
    {DType::f32, 0, 0},      {DType::f16, 1, 1},       {DType::bf16, 30, 32},
    {DType::q4_0, 2, 2},     {DType::q4_1, 3, 3},      {DType::q5_0, 6, 8},
    {DType::q5_1, 7, 9},     {DType::q8_0, 8, 7},      {DType::q2_k, 10, 10},
    {DType::q3_k, 11, 11},   {DType::q4_k, 12, 14},    {DType::q5_k, 13, 16},
    {DType::q6_k, 14, 18},   {DType::iq4_nl, 20, 25},  {DType::iq4_xs, 23, 30},
    {DType::i8, 24, 0},      {DType::i32, 26, 0},      {DType::i64, 27, 0},
    {DType::f64, 28, 0},     {DType::mxfp4, 39, 38},   {DType::iq2_xxs, 16, 19},
    {DType::iq2_xs, 17, 20}, {DType::iq3_xxs, 18, 23}, {DType::iq1_s, 19, 24},
    {DType::iq3_s, 21, 26},  {DType::iq2_s, 22, 28},   {DType::i16, 25, 0},
    {DType::iq1_m, 29, 31},  {DType::tq1_0, 34, 36},   {DType::tq2_0, 35, 37},
    {DType::q1_0, 41, 40},   {DType::q2_0, 42, 41},
});

constexpr std::int64_t gguf_default_alignment = 32;
constexpr std::size_t gguf_max_axes = 4;

/// Followed by a tensor's name: its true shape, outermost axis first.
constexpr std::string_view gguf_shape_prefix = "comfy.gguf.orig_shape.";

/// Followed by a name such as "config.json": the contents of that file.
constexpr std::string_view gguf_file_prefix = "warploom.file.";

/// Rises only when an older release would misread a file; see docs/reference/quantisation.md.
constexpr std::string_view gguf_version_key = "warploom.format_version";
constexpr std::uint32_t gguf_format_version = 1;

}  // namespace warploom::formats
