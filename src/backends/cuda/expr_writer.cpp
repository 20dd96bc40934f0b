#include "backends/cuda/expr_writer.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <limits>

#include "base/arithmetic.h"
#include "compile/expr.h"

namespace warploom::cuda {
namespace {

using namespace compile;

// Values that a thread may keep in registers, to pass over a row several times with one load.
constexpr std::int64_t max_preloaded_values = 96;
constexpr std::int64_t max_unrolled_trips = 4;

constexpr std::string_view each_lane = "#pragma unroll\nfor (int j = 0; j < lanes; ++j)";

std::string_view compute_type(DType dtype) {
  if (is_float(dtype) || dtype == DType::fp8) return "f32";
  return is_integer(dtype) ? "i64" : "bool";
}

std::string literal_of(DType dtype, ir::Number value) {
  if (is_float(dtype)) return float_literal(static_cast<float>(value));
  return fmt::format("{}({}ULL)", compute_type(dtype),
                     static_cast<std::uint64_t>(static_cast<std::int64_t>(value)));
}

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

std::string float_literal(float value) {
  return fmt::format("__uint_as_float({:#x}U)", std::bit_cast<std::uint32_t>(value));
}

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
    : expr_(expr),
      lanes_(lanes),
      kernel_(kernel),
      in_scope_(expr.instrs.size()),
      preloaded_(expr.instrs.size()) {
  line("constexpr int lanes = {};", lanes);
}

std::string ExprWriter::columns() {
  write_stores();
  return code_;
}

std::string ExprWriter::epilogue() {
  is_epilogue_ = true;
  for (int i = 0; i < std::ssize(expr_.instrs); ++i) {
    if (expr_.instrs[i].kind == InstrKind::load && !depends_on_results(i)) define(i);
  }
  line("return [=, &args](const auto& results) {{");
  // An inactive thread's results are arbitrary, and must not be taken for indices.
  const auto is_indexed = [](const Access* access) { return !access->subscripts.empty(); };
  if (std::ranges::any_of(accesses_of(expr_), is_indexed)) line("if (!active) return;");
  return columns() + "};\n";
}

std::string ExprWriter::prefetches() {
  for (const Instr& instr : expr_.instrs) {
    const Access& access = instr.access;
    if (instr.kind != InstrKind::load || access.rows().is_broadcast() ||
        access.cols().stride() != 1 || !access.subscripts.empty() ||
        is_quantised(access.view.dtype)) {
      continue;
    }
    line("prefetch_to_l2({} + ({}));", pointer(access.view), offset(access, "c"));
  }
  return code_;
}

std::string ExprWriter::row(int threads) {
  preload(threads);
  for (int i = 0; i < std::ssize(expr_.instrs); ++i) {
    if (expr_.instrs[i].kind != InstrKind::reduce) continue;
    define_uniforms(i);
    write_reduction(i, threads);
  }
  define_uniforms(static_cast<int>(expr_.instrs.size()));
  column_loop(expr_.cols, threads, [&] { write_stores(); });
  return code_;
}

template <typename Body>
void ExprWriter::column_loop(const Dim& extent, int threads, const Body& body) {
  const Dim trips = (extent - 1) / (threads * lanes_) + 1;
  const std::vector<bool> outer_scope = in_scope_;
  line("#pragma unroll {}",
       trips.varies() ? max_unrolled_trips : std::min<std::int64_t>(trips, max_unrolled_trips));
  line("for (Index trip = 0; trip < {}; ++trip) {{", kernel_.size(trips));
  line("const Index c = (trip * {} + member) * lanes;", threads);
  line("if (c < {}) {{", kernel_.size(extent));
  body();
  line("}}}}");
  in_scope_ = outer_scope;
}

void ExprWriter::preload(int threads) {
  std::int64_t budget = max_preloaded_values;
  for (int i = 0; i < std::ssize(expr_.instrs); ++i) {
    const Instr& instr = expr_.instrs[i];
    const std::int64_t trips = ceil_div(instr.width, threads * lanes_);
    if (instr.kind != InstrKind::load || is_uniform(i) || !instr.access.subscripts.empty() ||
        instr.width.varies() || trips > max_unrolled_trips || trips * lanes_ > budget) {
      continue;
    }
    budget -= trips * lanes_;
    line("{} kept{}[{}][lanes];", compute_type(instr.dtype), i, trips);
    column_loop(instr.width, threads, [&] {
      define(i);
      line("{} kept{}[trip][j] = {};", each_lane, i, value(i));
    });
    preloaded_[i] = true;
  }
}

void ExprWriter::write_reduction(int index, int threads) {
  const Instr& instr = expr_.instrs[index];
  const std::string_view type = compute_type(instr.dtype);
  const std::string_view combine = ir::traits(ir::combiner(instr.reduce)).name;
  line("{} v{} = {};", type, index, literal_of(instr.dtype, neutral_element(instr)));
  column_loop(instr.extent, threads, [&] {
    define(instr.args[0]);
    line("{0} v{1} = op_{2}(v{1}, {3});", each_lane, index, combine, value(instr.args[0]));
  });
  line("__shared__ {} partials{}[32];", type, index);
  line(
      "v{0} = reduce_across<{1}>(v{0}, partials{0}, [](auto a, auto b) {{ return op_{2}(a, b); "
      "}});",
      index, threads, combine);
  in_scope_[index] = true;
}

void ExprWriter::define_uniforms(int before) {
  for (int i = 0; i < before; ++i) {
    if (is_uniform(i)) define(i);
  }
}

void ExprWriter::define(int index) {
  if (in_scope_[index] || preloaded_[index]) return;
  const Instr& instr = expr_.instrs[index];
  for (const int arg : instr.args) define(arg);
  for (const Subscript& subscript : instr.access.subscripts) define(subscript.value);
  in_scope_[index] = true;
  if (is_uniform(index)) {
    return line("const {} v{} = {};", compute_type(instr.dtype), index, formula(instr));
  }
  line("{} v{}[lanes];", compute_type(instr.dtype), index);
  if (instr.kind == InstrKind::load && define_vector_load(index)) return;
  line("{} v{}[j] = {};", each_lane, index, formula(instr));
}

bool ExprWriter::define_vector_load(int index) {
  const Access& access = expr_.instrs[index].access;
  const std::optional<Shuffle> shuffle = shuffle_of(access.view, lanes_);
  if (!shuffle || !subscripts_keep_vectors(access, shuffle->span)) return false;
  line("Vector<{}, {}> stored{} = {{}};", to_string(expr_.instrs[index].dtype), shuffle->span,
       index);
  line(
      "if ({}) stored{} = {};", bounds_check(access), index,
      elements(access, std::to_string(shuffle->span), fmt::format("c + {}", shuffle->lowest_lane)));
  for (int lane = 0; lane < lanes_; ++lane) {
    line("v{0}[{1}] = widen(stored{0}.lane[{2}]);", index, lane, shuffle->places[lane]);
  }
  return true;
}

void ExprWriter::write_stores() {
  for (const Store& store : expr_.stores) {
    define(store.value);
    for (const Subscript& subscript : store.access.subscripts) define(subscript.value);
  }
  for (const auto& [access, stored, is_guarded] : expr_.stores) {
    const std::string_view type = to_string(access.view.dtype);
    const std::string_view guard = is_guarded ? "args.guard(active, " : "(";
    if (lanes_ > 1 && moves_in_vectors(access.view, lanes_) &&
        subscripts_keep_vectors(access, lanes_)) {
      line("{{\n{} wide[lanes];", compute_type(expr_.instrs[stored].dtype));
      line("{} wide[j] = {};", each_lane, value(stored));
      line("store_if<{}>(active && {}, {}, {}narrow_all<{}>(wide)));\n}}",
           access.view.storage != no_storage, bounds_check(access), address(access, "c"), guard,
           type);
    } else {
      // A row's one result is stored once, however many lanes the row has.
      const bool is_single = access.cols().is_broadcast() && subscripts_keep_vectors(access, 1);
      line("{} if (active && {} && {}) *({}) = {}narrow<{}>({}));", each_lane,
           is_single ? "c + j == 0" : "true", bounds_check(access), address(access, "c + j"), guard,
           type, value(stored));
    }
  }
}

bool ExprWriter::depends_on_results(int index) const {
  const Instr& instr = expr_.instrs[index];
  const auto depends = [&](int operand) { return depends_on_results(operand); };
  return instr.kind == InstrKind::accumulator || std::ranges::any_of(instr.args, depends) ||
         std::ranges::any_of(instr.access.subscripts, depends, &Subscript::value);
}

bool ExprWriter::subscripts_keep_vectors(const Access& access, std::int64_t length) const {
  return std::ranges::all_of(access.subscripts, [&](const Subscript& subscript) {
    return is_uniform(subscript.value) && subscript.stride % length == 0;
  });
}

std::string ExprWriter::value(int index) const {
  if (preloaded_[index]) return fmt::format("kept{}[trip][j]", index);
  return fmt::format("v{}{}", index, is_uniform(index) ? "" : "[j]");
}

std::string ExprWriter::formula(const Instr& instr) {
  switch (instr.kind) {
    case InstrKind::literal: return literal_of(instr.dtype, instr.literal);
    case InstrKind::accumulator:
      return fmt::format("results[{}][{}]", instr.part, expr_.cols == 1 ? "0" : "j");
    case InstrKind::iota:
      return fmt::format("{} + {}", kernel_.size(instr.access.view.layout.offset, "i64"),
                         offset(instr.access, "c + j"));
    case InstrKind::load:
      return fmt::format("{} ? widen({}.lane[0]) : 0", bounds_check(instr.access),
                         elements(instr.access, "1", "c + j"));
    default: break;
  }
  std::vector<std::string> args(instr.args.size());
  std::ranges::transform(instr.args, args.begin(), [&](int arg) { return value(arg); });
  // Only a store follows a cast to FP8, and rounds then.
  if (instr.dtype == DType::fp8) return args[0];
  if (instr.op == ir::ScalarOp::cast) {
    return fmt::format("widen(narrow<{}>({}))", to_string(instr.dtype), args[0]);
  }
  return fmt::format("op_{}({})", ir::traits(instr.op).name, fmt::join(args, ", "));
}

std::string ExprWriter::elements(const Access& access, std::string_view count,
                                 std::string_view column) {
  const View& view = access.view;
  if (!is_quantised(view.dtype)) {
    return fmt::format("vector_at<{}>({})", count, address(access, column));
  }
  return fmt::format("decode<{}, {}>({}, {} + {})", type_name(view.dtype), count, pointer(view),
                     kernel_.size(view.layout.offset), offset(access, column));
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
                                              kernel_.size(view.layout.offset, "i64"))
                                : pointer(view);
  if (!is_epilogue_ || !access.cols().is_simple())
    return fmt::format("{} + ({})", first, offset(access, column));
  return fmt::format("{} + ({}) + i64(shift) * {}", first,
                     offset(access, fmt::format("{} - shift", column)),
                     kernel_.size(access.cols().step(), "i64"));
}

// The outermost size does not appear in it.
std::string ExprWriter::axis_offset(const Axis& axis, std::string_view index) {
  std::string text;
  Dim inner = 1;
  for (auto run = axis.runs().rbegin(); run != axis.runs().rend(); inner *= run++->size) {
    if (run->stride == 0) continue;
    std::string term = fmt::format(" + ({})", index);
    if (inner > 1) term += " / " + kernel_.size(inner);
    if (run + 1 != axis.runs().rend()) term += " % " + kernel_.size(run->size);
    text.insert(0, term + " * " + kernel_.size(run->stride));
  }
  return text;
}

std::string ExprWriter::offset(const Access& access, std::string_view column) {
  std::string text = "0" + axis_offset(access.rows(), "r");
  text += axis_offset(access.cols(), column);
  for (const Subscript& subscript : access.subscripts) {
    text +=
        fmt::format(" + {} * {}", value(subscript.value), kernel_.size(subscript.stride, "i64"));
  }
  return text;
}

std::string ExprWriter::bounds_check(const Access& access) {
  std::string text = "true";
  for (const Subscript& subscript : access.subscripts) {
    text += fmt::format(" && args.in_range({}, {})", value(subscript.value),
                        kernel_.size(subscript.limit, "i64"));
  }
  return text;
}

}  // namespace warploom::cuda
