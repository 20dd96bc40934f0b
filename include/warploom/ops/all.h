#pragma once

// The whole op library. See docs/ops.md.

#include "warploom/bitwise.h"
#include "warploom/ops.h"
#include "warploom/ops/activations.h"
#include "warploom/ops/attention.h"
#include "warploom/ops/bitcast.h"
#include "warploom/ops/detection.h"
#include "warploom/ops/indexing.h"
#include "warploom/ops/linalg.h"
#include "warploom/ops/losses.h"
#include "warploom/ops/math.h"
#include "warploom/ops/pooling.h"
#include "warploom/ops/quantised.h"
#include "warploom/ops/random.h"
#include "warploom/ops/reductions.h"
#include "warploom/ops/resampling.h"
#include "warploom/ops/shapes.h"
#include "warploom/ops/sorting.h"
#include "warploom/sequence_ops.h"
