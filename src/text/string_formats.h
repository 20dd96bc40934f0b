#pragma once

#include <nlohmann/json_fwd.hpp>

namespace warploom::text {

/// Where the grammar would not hold a string to its schema's 'format', a 'pattern' takes its place.
void spell_out_format(nlohmann::ordered_json& schema);

}  // namespace warploom::text
