#pragma once

#include "models/registry/kind.h"

namespace warploom::flux2 {

registry::ModelKind kind();

}  // namespace warploom::flux2
