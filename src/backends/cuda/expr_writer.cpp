#include "backends/cuda/expr_writer.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "base/arithmetic.h"
#include "compile/expr.h"

namespace warploom::cuda {
namespace {

using namespace compile;
using gpu::value_type;

// Values that a thread may keep in registers, to pass over a row several times with one load.
constexpr std::int64_t max_preloaded_values = 96;

// The loop over the lanes, whose variable is `j`.
constexpr std::string_view for_lanes = "#pragma unroll\nfor (int j = 0; j < lanes; ++j)";

/// Lanes that all come from one aligned vector, in any order, as RoPE's pairs and tables do.
struct Shuffle {
  std::vector<std::int64_t> places;  ///< Of each lane in the vector.
  std::int64_t span = 0;
  int lowest_lane = 0;
};

std::optional<Shuffle> shuffle_of(const View& view, int lanes) {
  const std::optional<Layout> split =
      view.layout.reshaped({view.size(0), view.size(1) / lanes, lanes});
  if (lanes == 1 || !split) return std::nullopt;
  Shuffle shuffle;
  for (int lane = 0; lane < lanes; ++lane) shuffle.places.push_back(split->axes[2].offset_of(lane));
  const auto [lowest, highest] = std::ranges::minmax(shuffle.places);
  shuffle.lowest_lane =
      static_cast<int>(std::ranges::find(shuffle.places, lowest) - shuffle.places.begin());
  shuffle.span = highest - lowest + 1;
  for (std::int64_t& place : shuffle.places) place -= lowest;
  const View vectors{
      .layout = {split->offset + lowest, {split->axes[0], split->axes[1], Axis(shuffle.span, 1)}}};
  const bool fits = shuffle.span <= lanes && std::has_single_bit<std::uint64_t>(shuffle.span) &&
                    moves_in_vectors(vectors, shuffle.span);
  return fits ? std::optional(shuffle) : std::nullopt;
}

std::vector<const Access*> accesses_of(const Expr& expr) {
  std::vector<const Access*> accesses;
  for (const Instr& instr : expr.instrs) {
    if (has_access(instr)) accesses.push_back(&instr.access);
  }
  for (const Store& store : expr.stores) accesses.push_back(&store.access);
  return accesses;
}

}  // namespace

std::string_view index_type(const Expr& expr) {
  // Half the range leaves room for the threads past the end of a grid.
  constexpr std::int64_t limit = std::numeric_limits<std::int32_t>::max() / 2;
  const auto fits = [](const Access* access) {
    const Layout& layout = access->view.layout;
    return layout.highest_offset() < limit && layout.flattened().size() < limit;
  };
  return std::ranges::all_of(accesses_of(expr), fits) ? "i32" : "i64";
}

int lanes_for(const Expr& expr) {
  std::int64_t sizes = expr.cols > 1 || !expr.has_reductions() ? expr.cols : Dim(0);
  for (const Instr& instr : expr.instrs) {
    if (instr.kind == InstrKind::reduce) sizes |= instr.extent;
  }
  // Eight lanes fill a 16-byte access of 16-bit values; wider values would only crowd the
  // registers.
  const bool all_narrow = std::ranges::all_of(accesses_of(expr), [](const Access* access) {
    return is_quantised(access->view.dtype) || size_of(access->view.dtype) <= 2 ||
           access->cols().is_broadcast();
  });
  return 1 << std::countr_zero(static_cast<std::uint64_t>(sizes | (all_narrow ? 8 : 4)));
}

ExprWriter::ExprWriter(const Expr& expr, int lanes, GeneratedKernel& kernel)
    : gpu::ExprWriter(expr, lanes, {.in_range = "args.in_range", .subscript_type = "i64"}),
      kernel_(kernel),
      preloaded_(expr.instrs.size()) {
  line("constexpr int lanes = {};", lanes);
}

std::string ExprWriter::columns() {
  write_stores();
  return take_code();
}

std::string ExprWriter::epilogue() {
  is_epilogue_ = true;
  for (int i = 0; i < std::ssize(expr().instrs); ++i) {
    if (expr().instrs[i].kind == InstrKind::load && !depends_on_results(i)) define(i);
  }
  line("return [=, &args](const auto& results) {{");
  // An inactive thread's results are arbitrary, and must not be taken for indices.
  const auto is_indexed = [](const Access* access) { return !access->subscripts.empty(); };
  if (std::ranges::any_of(accesses_of(expr()), is_indexed)) line("if (!active) return;");
  return columns() + "};\n";
}

std::string ExprWriter::prefetches() {
  for (const Instr& instr : expr().instrs) {
    const Access& access = instr.access;
    if (instr.kind != InstrKind::load || access.rows().is_broadcast() ||
        access.cols().stride() != 1 || !access.subscripts.empty() ||
        is_quantised(access.view.dtype)) {
      continue;
    }
    line("prefetch_to_l2({} + ({}));", pointer(access.view), offset(access, "c", "0"));
  }
  return take_code();
}

std::string ExprWriter::row(std::int64_t team) {
  preload(team);
  write_reductions(team);
  write_row_stores(team);
  return take_code();
}

void ExprWriter::preload(std::int64_t team) {
  std::int64_t budget = max_preloaded_values;
  for (int i = 0; i < std::ssize(expr().instrs); ++i) {
    const Instr& instr = expr().instrs[i];
    const std::int64_t trips = ceil_div(instr.width, team * lanes());
    if (instr.kind != InstrKind::load || is_uniform(i) || !instr.access.subscripts.empty() ||
        instr.width.varies() || trips > max_unrolled_trips || trips * lanes() > budget) {
      continue;
    }
    budget -= trips * lanes();
    line("{} kept{}[{}][lanes];", value_type(instr.dtype), i, trips);
    column_loop(instr.width, team, [&] {
      define(i);
      line("{} kept{}[trip][j] = {};", for_lanes, i, value(i, "j"));
    });
    preloaded_[i] = true;
    mark_defined(i);
  }
}

bool ExprWriter::depends_on_results(int index) const {
  const Instr& instr = expr().instrs[index];
  const auto depends = [&](int operand) { return depends_on_results(operand); };
  return instr.kind == InstrKind::accumulator || std::ranges::any_of(instr.args, depends) ||
         std::ranges::any_of(instr.access.subscripts, depends, &Subscript::value);
}

// ---- Statements ----

void ExprWriter::each_lane(const std::function<std::string(Lane)>& statement) {
  line("{} {}", for_lanes, statement("j"));
}

std::string ExprWriter::begin_loop(const Dim& /*extent*/, const Dim& trips) {
  return fmt::format(
      "#pragma unroll {}\n",
      trips.varies() ? max_unrolled_trips : std::min<std::int64_t>(trips, max_unrolled_trips));
}

void ExprWriter::combine_across(int index, std::int64_t team) {
  const Instr& instr = expr().instrs[index];
  line("__shared__ {} partials{}[32];", value_type(instr.dtype), index);
  line(
      "v{0} = reduce_across<{1}>(v{0}, partials{0}, [](auto a, auto b) {{ return op_{2}(a, b); "
      "}});",
      index, team, combiner_of(instr));
}

void ExprWriter::define_lanes(int index) {
  const Instr& instr = expr().instrs[index];
  line("{} v{}[lanes];", value_type(instr.dtype), index);
  if (instr.kind == InstrKind::load && define_vector_load(index)) return;
  line("{} v{}[j] = {};", for_lanes, index, formula(instr, "j"));
}

bool ExprWriter::define_vector_load(int index) {
  const Instr& instr = expr().instrs[index];
  const std::optional<Shuffle> shuffle = shuffle_of(instr.access.view, lanes());
  if (!shuffle || !subscripts_keep_vectors(instr.access, shuffle->span)) return false;
  line("Vector<{}, {}> stored{} = {{}};", to_string(instr.dtype), shuffle->span, index);
  line("if ({}) stored{} = {};", bounds_check(instr.access, "0"), index,
       elements(instr.access, shuffle->span, fmt::format("c + {}", shuffle->lowest_lane)));
  for (int lane = 0; lane < lanes(); ++lane) {
    line("v{0}[{1}] = widen(stored{0}.lane[{2}]);", index, lane, shuffle->places[lane]);
  }
  return true;
}

void ExprWriter::write_store(const Store& store) {
  const Access& access = store.access;
  const std::string_view type = to_string(access.view.dtype);
  const std::string_view guard = store.is_guarded ? "args.guard(active, " : "(";
  if (lanes() > 1 && moves_in_vectors(access.view, lanes()) &&
      subscripts_keep_vectors(access, lanes())) {
    line("{{\n{} wide[lanes];", value_type(expr().instrs[store.value].dtype));
    line("{} wide[j] = {};", for_lanes, value(store.value, "j"));
    return line("store_if<{}>(active && {}, {}, {}narrow_all<{}>(wide)));\n}}",
                access.view.storage != no_storage, bounds_check(access, "0"), address(access, "c"),
                guard, type);
  }
  // A row's one result is stored once, however many lanes the row has.
  const bool is_single = access.cols().is_broadcast() && subscripts_keep_vectors(access, 1);
  line("{} if (active && {} && {}) *({}) = {}narrow<{}>({}));", for_lanes,
       is_single ? "c + j == 0" : "true", bounds_check(access, "j"), address(access, "c + j"),
       guard, type, value(store.value, "j"));
}

// ---- Expressions ----

std::string ExprWriter::value(int index, Lane lane) const {
  return preloaded_[index] ? fmt::format("kept{}[trip][{}]", index, lane)
                           : gpu::ExprWriter::value(index, lane);
}

std::string ExprWriter::size(const Dim& dim, std::string_view type) {
  return kernel_.size(dim, type);
}

std::string ExprWriter::load(const Instr& instr, Lane lane) {
  return fmt::format("{} ? widen({}.lane[0]) : 0", bounds_check(instr.access, lane),
                     elements(instr.access, 1, fmt::format("c + {}", lane)));
}

std::string ExprWriter::iota(const Access& access, Lane lane) {
  return fmt::format("{} + {}", size(access.view.layout.offset, "i64"), offset(access, lane));
}

std::string ExprWriter::converted(int index, Lane lane, DType dtype) const {
  // Only a store follows a cast to FP8, and rounds then.
  if (dtype == DType::fp8) return value(index, lane);
  return fmt::format("widen(narrow<{}>({}))", to_string(dtype), value(index, lane));
}

std::string ExprWriter::elements(const Access& access, std::int64_t count,
                                 std::string_view column) {
  const View& view = access.view;
  if (!is_quantised(view.dtype)) {
    return fmt::format("vector_at<{}>({})", count, address(access, column));
  }
  return fmt::format("decode<{}, {}>({}, {} + {})", type_name(view.dtype), count, pointer(view),
                     kernel_.size(view.layout.offset), offset(access, column, "j"));
}

std::string ExprWriter::pointer(const View& view) {
  if (view.storage == no_storage) return "staged";
  std::vector<View>& operands = kernel_.operands;
  const std::size_t index = std::ranges::find(operands, view) - operands.begin();
  if (index == operands.size()) operands.push_back(view);
  return fmt::format("args.operand<{}>({})",
                     is_quantised(view.dtype) ? "u8" : to_string(view.dtype), index);
}

std::string ExprWriter::address(const Access& access, std::string_view column) {
  const View& view = access.view;
  // Operands of quantised types are given by the start of their storage.
  const std::string first = view.dtype == DType::fp8
                                ? fmt::format("reinterpret_cast<fp8*>({} + {})", pointer(view),
                                              size(view.layout.offset, "i64"))
                                : pointer(view);
  if (!is_epilogue_ || !access.cols().is_simple())
    return fmt::format("{} + ({})", first, offset(access, column, "j"));
  return fmt::format("{} + ({}) + i64(shift) * {}", first,
                     offset(access, fmt::format("{} - shift", column), "j"),
                     size(access.cols().step(), "i64"));
}

}  // namespace warploom::cuda
