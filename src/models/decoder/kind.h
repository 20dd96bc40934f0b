#pragma once

#include "models/registry/kind.h"

namespace warploom::decoder {

registry::ModelKind kind();

}  // namespace warploom::decoder
