#pragma once

#include "models/registry/kind.h"

namespace warploom::whisper {

registry::ModelKind kind();

}  // namespace warploom::whisper
