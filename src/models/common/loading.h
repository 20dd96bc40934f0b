#pragma once

// Reading a config, and checking that the weights belong to it.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "warploom/config.h"
#include "warploom/weights.h"

namespace warploom {

/// An integer from 1 to `largest`.
std::int64_t read_size(const Config& config, std::string_view key, std::int64_t fallback,
                       std::int64_t largest = 1 << 24);

constexpr std::int64_t max_layers = 1024;

/// Throws that `key` is not supported.
void refuse_if(bool is_set, const Config& config, std::string_view key);

Config object_or_empty(const Config& config, std::string_view key);

/// The shortest scope that holds `name`. Trainers wrap models, so any prefix may come before it.
std::optional<Weights> scope_holding(const Weights& weights, const std::string& name);

/// The type that a layer's "weight" is stored in, or is quantised to at load.
DType loaded_type(const Weights& layer);

/// The layers that take tokens in and give logits out. They may be the same one.
struct TokenTables {
  Weights embedding, head;
};

/// Finds the head by its name among `all`. If the two are `tied`, a file may keep either one.
TokenTables find_token_tables(const Weights& all, const Weights& embedding,
                              const std::string& head_name, bool tied);

/// Throws if `stack` has more than `layers` layers, each of which has a weight `name`.
void check_depth(const Weights& stack, std::int64_t layers, std::string_view name);

}  // namespace warploom
