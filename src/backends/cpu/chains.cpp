#include "backends/cpu/chains.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/tiles.h"
#include "compile/expr.h"

namespace warploom::cpu {
namespace {

using compile::Access;
using compile::Expr;
using compile::Instr;
using compile::InstrKind;
using ir::ScalarOp;

constexpr std::size_t fewest_taps = 3;

/// Reads an expression by the indices of its instructions.
struct Reader {
  const Expr& expr;

  bool is(int i, ScalarOp op) const {
    return expr.instrs[i].kind == InstrKind::apply && expr.instrs[i].op == op;
  }
  int arg(int i, int which = 0) const { return expr.instrs[i].args[which]; }
  bool is_f32(int i) const {
    return is_float(expr.instrs[i].dtype) && expr.instrs[i].dtype != DType::f64;
  }

  /// NaN for anything but a literal.
  float number(int i) const {
    const Instr& instr = expr.instrs[i];
    return instr.kind == InstrKind::literal ? static_cast<float>(instr.literal) : NAN;
  }

  /// Whether it is `op` on a value and a number.
  bool is_with_number(int i, ScalarOp op) const {
    return is(i, op) && !std::isnan(number(arg(i, 1)));
  }
  bool is(int i, ScalarOp op, float operand) const {
    return is(i, op) && number(arg(i, 1)) == operand;
  }

  std::optional<ActivationMatch> clamp(int i) const {
    if (!is_with_number(i, ScalarOp::min) || !is_with_number(arg(i), ScalarOp::max)) return {};
    const Activation bounds{Activation::clamp, number(arg(arg(i), 1)), number(arg(i, 1))};
    return ActivationMatch{arg(arg(i)), bounds, {arg(i)}};
  }

  std::optional<ActivationMatch> hard_swish(int x, int gate) const {
    const std::optional<ActivationMatch> bounded = clamp(gate);
    if (!bounded || bounded->activation.low != 0 || bounded->activation.high != 1) return {};
    const int sum = bounded->input;
    if (!is(sum, ScalarOp::add, 0.5F) || !is(arg(sum), ScalarOp::mul, 1.0F / 6) ||
        arg(arg(sum)) != x) {
      return {};
    }
    return ActivationMatch{x, {Activation::hard_swish}, {gate, arg(gate), sum, arg(sum)}};
  }
};

/// Walks back from a chain's last instruction, and collects its links in reverse.
class Matcher : Reader {
 public:
  Matcher(const Expr& expr, const std::vector<ValueFacts>& facts, int last)
      : Reader{expr}, facts_(facts), spans_rows_(facts[last].spans_rows), match_{.source = last} {}

  ChainMatch match() && {
    int users = facts_[match_.source].users;
    if (can_enter(match_.source, users)) match_.curve = curve_of(expr.instrs[match_.source]);
    if (match_.curve != Curve::none) {
      match_.source = arg(match_.source);
      users = 1;
    }
    while (can_enter(match_.source, users)) {
      if (take_taps()) break;
      users = take_link();
    }
    std::ranges::reverse(match_.links);
    return std::move(match_);
  }

 private:
  /// Whether `i` is work on whole tiles that nothing needs but so many users in the chain.
  bool can_enter(int i, int users = 1) const {
    return expr.instrs[i].kind == InstrKind::apply && is_f32(i) && facts_[i].users == users &&
           facts_[i].varies && facts_[i].spans_rows == spans_rows_;
  }

  bool only_widens(int i) const {
    return is(i, ScalarOp::cast) && expr.instrs[i].dtype == DType::f32 && is_f32(arg(i));
  }

  /// Whether `i` is a cast to bytes of a value that was clamped to their range.
  bool is_fitting_byte(int i) const {
    const DType dtype = expr.instrs[i].dtype;
    if (!is(i, ScalarOp::cast) || (dtype != DType::u8 && dtype != DType::i8)) return false;
    const std::optional<ActivationMatch> bounded = clamp(arg(i));
    const float lowest = dtype == DType::u8 ? 0 : -128;
    return is_f32(arg(i)) && bounded && bounded->activation.low >= lowest &&
           bounded->activation.high >= lowest && bounded->activation.high <= lowest + 255;
  }

  /// Which operand of a commutative op the chain goes on through.
  int side_to_follow(int i) const {
    const auto rank = [&](int side) {
      const int x = arg(i, side);
      return std::tuple(facts_[x].varies, facts_[x].spans_rows, can_enter(x),
                        can_enter(x) && is(x, ScalarOp::mul));
    };
    return rank(1) > rank(0) ? 1 : 0;
  }

  int go_on(int source, const Link& link, int users = 1) {
    match_.links.push_back(link);
    match_.source = source;
    return users;
  }

  int take_binary(int i, LinkOp op, int side = 0) {
    return facts_[arg(i, side)].varies ? go_on(arg(i, side), {op, arg(i, 1 - side)}) : 0;
  }

  int take_sum(int i) {
    const int side = side_to_follow(i), product = arg(i, side);
    if (!is(product, ScalarOp::mul) || !can_enter(product))
      return take_binary(i, LinkOp::add, side);
    const int factor = side_to_follow(product);
    return go_on(arg(product, factor),
                 {LinkOp::multiply_add, arg(product, 1 - factor), arg(i, 1 - side)});
  }

  /// A quantisation to u8 that is undone at once, as between the ops of a QDQ model.
  int take_requantisation(int i) {
    if (!is_with_number(i, ScalarOp::mul)) return 0;
    int x = arg(i);
    const auto step_back = [&](ScalarOp op) {
      const bool fits = is(x, op) && facts_[x].users == 1;
      if (fits) x = arg(x);
      return fits;
    };
    const float zero = is_with_number(x, ScalarOp::sub) ? number(arg(x, 1)) : 0;
    if (zero != 0 && (zero != std::round(zero) || !step_back(ScalarOp::sub))) return 0;
    if (expr.instrs[x].dtype != DType::f32 || !step_back(ScalarOp::cast)) return 0;
    const bool is_whole_range = expr.instrs[x].dtype == DType::u8 && step_back(ScalarOp::cast) &&
                                is(x, ScalarOp::min, 255) && step_back(ScalarOp::min) &&
                                is(x, ScalarOp::max, 0) && step_back(ScalarOp::max);
    const bool is_centred = is_whole_range && is_f32(x) &&
                            (zero == 0 || (is(x, ScalarOp::add, zero) && step_back(ScalarOp::add)));
    const bool fits = is_centred && step_back(ScalarOp::round) &&
                      is(x, ScalarOp::div, number(arg(i, 1))) && step_back(ScalarOp::div);
    if (!fits) return 0;
    return go_on(x, {LinkOp::requantise, arg(i, 1), -1, {Activation::clamp, 0 - zero, 255 - zero}});
  }

  /// Moves the source back by one link. Gives the number of uses that the link makes of the new
  /// source, or 0 if there is no link.
  int take_link() {
    const int i = match_.source;
    const auto is_inner = [&](int x) { return facts_[x].users == 1; };
    if (const std::optional<ActivationMatch> found = match_activation(expr, i);
        found && std::ranges::all_of(found->inner, is_inner)) {
      return go_on(found->input, {.op = LinkOp::activate, .activation = found->activation},
                   found->activation.kind == Activation::hard_swish ? 2 : 1);
    }
    if (const int uses = take_requantisation(i)) return uses;
    switch (expr.instrs[i].op) {
      case ScalarOp::add: return take_sum(i);
      case ScalarOp::mul: return take_binary(i, LinkOp::mul, side_to_follow(i));
      case ScalarOp::sub: return take_binary(i, LinkOp::sub);
      case ScalarOp::div: return take_binary(i, LinkOp::div);
      case ScalarOp::min: return take_binary(i, LinkOp::min);
      case ScalarOp::max: return take_binary(i, LinkOp::max);
      case ScalarOp::round: return go_on(arg(i), {LinkOp::round});
      default: break;
    }
    if (only_widens(i)) {
      match_.source = arg(i);
      return 1;
    }
    const bool comes_back = is(i, ScalarOp::cast) && expr.instrs[i].dtype == DType::f32 &&
                            is_fitting_byte(arg(i)) && is_inner(arg(i));
    return comes_back ? go_on(arg(arg(i)), {LinkOp::truncate}) : 0;
  }

  /// The operands of a tree of one op, from left to right.
  void collect(int i, ScalarOp op, std::vector<int>& leaves) const {
    for (const int x : expr.instrs[i].args) {
      if (can_enter(x) && (is(x, op) || only_widens(x))) {
        collect(x, op, leaves);
      } else {
        leaves.push_back(x);
      }
    }
  }

  const Access* plain_load(int i) const {
    const Instr& instr = expr.instrs[i];
    const bool fits = instr.kind == InstrKind::load && has_float_rows(instr.access) &&
                      instr.access.subscripts.empty() && facts_[i].varies;
    return fits ? &instr.access : nullptr;
  }

  /// A load of pixels, and perhaps one of the weights that it is multiplied by.
  struct Tap {
    int pixels = -1;
    const Access* weights = nullptr;
  };

  Tap tap_of(int leaf, bool may_weigh) const {
    if (plain_load(leaf) != nullptr && facts_[leaf].spans_rows == spans_rows_) return {leaf};
    if (!may_weigh || !is(leaf, ScalarOp::mul) || !can_enter(leaf)) return {};
    const Access* weights = plain_load(arg(leaf, 1));
    const bool fits =
        plain_load(arg(leaf)) != nullptr && weights != nullptr && weights->rows().is_broadcast();
    return fits ? Tap{arg(leaf), weights} : Tap{};
  }

  bool are_alike(const Tap& a, const Tap& b) const {
    if (b.pixels < 0 || (a.weights == nullptr) != (b.weights == nullptr)) return false;
    const Access &x = expr.instrs[a.pixels].access, &y = expr.instrs[b.pixels].access;
    return x.view.storage == y.view.storage && x.rows() == y.rows() &&
           (a.weights == nullptr || a.weights->view.storage == b.weights->view.storage);
  }

  /// Ends the walk, if the source is a tree that starts with taps. Its other leaves become links.
  bool take_taps() {
    const ScalarOp op = expr.instrs[match_.source].op;
    const bool sums = op == ScalarOp::add;
    if (!sums && op != ScalarOp::min && op != ScalarOp::max) return false;
    if (match_activation(expr, match_.source)) return false;
    std::vector<int> leaves;
    collect(match_.source, op, leaves);
    const auto head =
        std::ranges::find_if(leaves, [&](int x) { return tap_of(x, sums).pixels >= 0; });
    if (leaves.size() < fewest_taps || head == leaves.end()) return false;

    const Tap first = tap_of(*head, sums);
    const bool is_min = op == ScalarOp::min;
    TapPlan taps{sums ? TapOp::sum : is_min ? TapOp::min : TapOp::max};
    if (first.weights != nullptr) taps = {.op = TapOp::dot, .weights = first.weights->view.storage};
    std::vector<Link> others;
    for (const int leaf : leaves) {
      const Tap tap = tap_of(leaf, sums);
      if (!are_alike(first, tap)) {
        others.push_back({sums ? LinkOp::add : is_min ? LinkOp::min : LinkOp::max, leaf});
        continue;
      }
      taps.offsets.push_back(expr.instrs[tap.pixels].access.view.offset() -
                             expr.instrs[first.pixels].access.view.offset());
      if (tap.weights != nullptr) taps.weight_offsets.push_back(tap.weights->view.offset());
    }
    if (taps.offsets.size() < fewest_taps) return false;
    match_.links.insert(match_.links.end(), others.rbegin(), others.rend());
    match_.source = first.pixels;
    match_.taps = std::move(taps);
    return true;
  }

  const std::vector<ValueFacts>& facts_;
  bool spans_rows_;
  ChainMatch match_;
};

}  // namespace

std::vector<ValueFacts> facts_of(const Expr& expr) {
  std::vector<ValueFacts> facts(expr.instrs.size());
  for (std::size_t i = 0; i < facts.size(); ++i) {
    const Instr& instr = expr.instrs[i];
    ValueFacts& own = facts[i];
    own.varies = own.spans_rows = instr.kind == InstrKind::accumulator;
    if (compile::has_access(instr)) {
      own = {!instr.access.cols().is_broadcast(), !instr.access.rows().is_broadcast()};
    }
    const auto use = [&](int input) {
      ++facts[input].users;
      own.varies = own.varies || facts[input].varies;
      own.spans_rows = own.spans_rows || facts[input].spans_rows;
    };
    std::ranges::for_each(instr.args, use);
    std::ranges::for_each(instr.access.subscripts, use, &compile::Subscript::value);
    own.varies = own.varies && instr.kind != InstrKind::reduce;
  }
  for (const compile::Store& store : expr.stores) {
    ++facts[store.value].users;
    for (const auto& subscript : store.access.subscripts) ++facts[subscript.value].users;
  }
  return facts;
}

ChainMatch match_chain(const Expr& expr, const std::vector<ValueFacts>& facts, int last) {
  return Matcher(expr, facts, last).match();
}

Curve curve_of(const Instr& instr) {
  if (instr.kind != InstrKind::apply || instr.dtype == DType::f64) return Curve::none;
  if (instr.op == ScalarOp::silu) return Curve::silu;
  if (instr.op == ScalarOp::gelu) return Curve::gelu;
  return instr.op == ScalarOp::gelu_tanh ? Curve::gelu_tanh : Curve::none;
}

bool has_float_rows(const Access& access) {
  return access.view.dtype == DType::f32 && access.cols().is_contiguous();
}

std::optional<ActivationMatch> match_activation(const Expr& expr, int result) {
  const Reader in{expr};
  if (!in.is_f32(result)) return {};
  if (in.is(result, ScalarOp::max, 0) && !std::signbit(in.number(in.arg(result, 1)))) {
    return ActivationMatch{in.arg(result), {Activation::relu}};
  }
  if (!in.is(result, ScalarOp::mul)) return in.clamp(result);
  const int a = in.arg(result, 0), b = in.arg(result, 1);
  const std::optional<ActivationMatch> found = in.hard_swish(a, b);
  return found ? found : in.hard_swish(b, a);
}

}  // namespace warploom::cpu
