#pragma once

#include "capi/boundary.h"
#include "warploom/image.h"

namespace warploom::capi {

/// A copy.
Image import_image(const warploom_image& given);

/// Its pixels last as long as `arena`.
warploom_image keep_image(Image image, Arena& arena);

/// A result of its own.
warploom_image* export_image(Image image);

}  // namespace warploom::capi
