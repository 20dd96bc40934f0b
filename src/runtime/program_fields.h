#pragma once

// The fields of a program's parts, listed once for reading and for writing. A structured binding
// names every field, so a part that gains one does not compile until it is listed here.

#include <tuple>

#include "compile/residence.h"
#include "ir/composites.h"
#include "ir/polynomial.h"
#include "ir/primitives.h"
#include "runtime/program_codec.h"

namespace warploom::runtime {

template <typename T, typename Part>
concept Is = std::same_as<std::remove_const_t<T>, Part>;

#define WARPLOOM_FIELDS(Part, ...)      \
  auto fields_of(Is<Part> auto& part) { \
    auto& [__VA_ARGS__] = part;         \
    return std::tie(__VA_ARGS__);       \
  }

WARPLOOM_FIELDS(TensorSpec, dtype, shape)
WARPLOOM_FIELDS(ir::Bounds, least, most)
WARPLOOM_FIELDS(ir::Term, coefficient, factors)
WARPLOOM_FIELDS(compile::Run, size, stride)
WARPLOOM_FIELDS(compile::Layout, offset, axes)
WARPLOOM_FIELDS(compile::View, storage, dtype, layout)
WARPLOOM_FIELDS(compile::Subscript, value, stride, limit)
WARPLOOM_FIELDS(compile::Access, view, subscripts)
WARPLOOM_FIELDS(compile::Instr, kind, dtype, width, args, op, reduce, extent, access, literal,
                index)
WARPLOOM_FIELDS(compile::Store, access, value, is_guarded)
WARPLOOM_FIELDS(compile::Expr, rows, cols, instrs, stores)
WARPLOOM_FIELDS(compile::RegionKernel, expr)
WARPLOOM_FIELDS(compile::MatmulKernel, lhs, rhs, parts, prologue, epilogue, choices)
WARPLOOM_FIELDS(compile::AttentionKernel, queries, keys, values, result, bias, key_lengths, slots,
                pages, query_starts, key_scales, value_scales, sinks, scale, mask, window)
WARPLOOM_FIELDS(compile::RoutineKernel, op, inputs, results)
WARPLOOM_FIELDS(compile::WeightForm, packed, parts)
WARPLOOM_FIELDS(compile::Storage, kind, type, name, source, form, on_host, is_guarded, backup_of,
                offset)
WARPLOOM_FIELDS(compile::Segment, begin, end, on_host)
WARPLOOM_FIELDS(compile::Program, storages, steps, arena_bytes, segments, is_guarded, sizes_vary)
WARPLOOM_FIELDS(Compilation, program, guards, suited)

// The ops that passes make in the source of a weight. Their fields are their constructors'
// arguments.
WARPLOOM_FIELDS(ir::Constant, value, label)
WARPLOOM_FIELDS(ir::Literal, type, value)
WARPLOOM_FIELDS(ir::Iota, count, first)
WARPLOOM_FIELDS(ir::Elementwise, op, cast_to)
WARPLOOM_FIELDS(ir::Quantise, dtype)
WARPLOOM_FIELDS(ir::Reduce, op)
WARPLOOM_FIELDS(ir::Reshape, shape)
WARPLOOM_FIELDS(ir::Transpose, order)
WARPLOOM_FIELDS(ir::Expand, shape)
WARPLOOM_FIELDS(ir::Slice, axis, begin, count, step)
WARPLOOM_FIELDS(ir::Unfold, axis, size, step, dilation)
WARPLOOM_FIELDS(ir::Concat, axis)
WARPLOOM_FIELDS(ir::Take, axis)
WARPLOOM_FIELDS(ir::Attention, mask, window, scale)
auto fields_of(Is<ir::Dot> auto& /*part*/) { return std::tuple(); }
auto fields_of(Is<compile::Upload> auto& /*part*/) { return std::tuple(); }

#undef WARPLOOM_FIELDS

using PlainOps =
    std::tuple<ir::Constant, ir::Literal, ir::Iota, ir::Elementwise, ir::Quantise, ir::Reduce,
               ir::Reshape, ir::Transpose, ir::Expand, ir::Slice, ir::Unfold, ir::Concat, ir::Take,
               ir::Attention, ir::Dot, compile::Upload>;

}  // namespace warploom::runtime
