#pragma once

#include "models/registry/kind.h"

namespace warploom::sam2 {

registry::ModelKind kind();

}  // namespace warploom::sam2
