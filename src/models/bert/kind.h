#pragma once

#include "models/registry/kind.h"

namespace warploom::bert {

registry::ModelKind kind();

}  // namespace warploom::bert
