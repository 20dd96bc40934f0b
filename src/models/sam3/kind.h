#pragma once

#include "models/registry/kind.h"

namespace warploom::sam3 {

registry::ModelKind kind();

}  // namespace warploom::sam3
