#include "generate/batch.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "warploom/ops/math.h"

namespace warploom::generate {
namespace {

namespace token_field {
/// An id below 0 stands for a choice of the step before. A field for each pool follows.
enum : std::uint8_t { id, position, offset, row, first_page };
}  // namespace token_field

/// In place of the id of a token that has an insert.
constexpr TokenId inserted_id = std::numeric_limits<TokenId>::max();

namespace row_field {
enum : std::uint8_t { start, count, length, source, state, size };
}  // namespace row_field

/// The plan holds the places of the choices, the fields of the tokens, those of the rows with one
/// entry to spare, and last the page tables. Those are [entry, pool, row], so that short rows leave
/// their whole tail unused.
template <typename Size>
struct Offsets {
  Size of_tokens(int field) const { return shape.tokens * field + format.limits.choices; }
  Size of_rows(int field) const {
    return of_tokens(token_field::first_page + format.layout.key_pools()) +
           (shape.rows + 1) * field;
  }
  Size of_entries(std::int64_t entry) const {
    return of_rows(row_field::size) + shape.rows * (entry * format.layout.key_pools());
  }

  const PlanFormat& format;
  const StepShape<Size>& shape;
};

std::int64_t table_width(const CacheLayout& layout) { return layout.pages_for(layout.context); }

Tensor plan_of(const PlanFormat& format) { return input("plan", DType::i32, {format.capacity()}); }

/// Writes a plan, a row at a time.
class PlanWriter {
 public:
  PlanWriter(const Offsets<std::int64_t>& at, std::vector<std::int32_t>& plan)
      : at_(at), layout_(at.format.layout), plan_(plan) {}

  void add(const Row& row) {
    const Sequence& sequence = *row.sequence;
    const auto& pages = sequence.holding.pages;
    for (int i = 0; i < row.choices; ++i)
      set(row.first_choice + i, token_ + row.count - row.choices + i);
    set_row(row.count, row.start + row.count, sequence.source, std::max(sequence.holding.state, 0));
    for (std::int64_t at = row.start; at < row.start + row.count; ++at) {
      const TokenId id =
          at < sequence.size() ? sequence.tokens[at] : -1 - sequence.pending.value_or(0);
      add_token(id, sequence.position_of(at), at,
                [&](int pool) { return pages[pool][at / layout_.page_size]; });
    }
    const std::int64_t end = row.start + row.count;
    sequence.for_each_inserted(row.start, end, [&](const Insert& /*insert*/, std::int64_t at) {
      set(at_.of_tokens(token_field::id) + token_ - (end - at), inserted_id);
    });
    const std::int64_t stride = at_.of_entries(1) - at_.of_entries(0);
    for (int pool = 0; pool < layout_.key_pools(); ++pool) {
      std::int64_t place = at_.of_entries(0) + pool * at_.shape.rows + row_;
      for (const PageId page :
           std::span(pages[pool]).first(layout_.pages_for(row.start + row.count))) {
        plan_[std::exchange(place, place + stride)] = page;
      }
    }
    ++row_;
  }

  /// Padding sees no keys, and writes to the spare pages.
  void pad() {
    for (std::int64_t spare = 0; row_ < at_.shape.rows; ++row_) {
      const std::int64_t count = at_.shape.is_ragged ? at_.shape.tokens - token_ : 1;
      set_row(at_.shape.is_ragged ? count : 0, 0, 0, 0);
      for (const std::int64_t end = spare + count; spare < end; ++spare) {
        add_token(0, 0, spare,
                  [&](int pool) { return spare / layout_.page_size % layout_.spare_pages(pool); });
      }
    }
    set(at_.of_rows(row_field::start) + row_, token_);
  }

 private:
  void set(std::int64_t place, std::int64_t value) {
    plan_[place] = static_cast<std::int32_t>(value);
  }

  void set_row(std::int64_t count, std::int64_t length, std::int64_t source, std::int64_t state) {
    int field = row_field::start;
    for (const std::int64_t value : {token_, count, length, source, state})
      set(at_.of_rows(field++) + row_, value);
  }

  void add_token(TokenId id, std::int64_t position, std::int64_t place, const auto& page_in) {
    int field = token_field::id;
    for (const std::int64_t value : {std::int64_t{id}, position, place % layout_.page_size, row_}) {
      set(at_.of_tokens(field++) + token_, value);
    }
    for (int pool = 0; pool < layout_.key_pools(); ++pool)
      set(at_.of_tokens(field++) + token_, page_in(pool));
    ++token_;
  }

  const Offsets<std::int64_t>& at_;
  const CacheLayout& layout_;
  std::vector<std::int32_t>& plan_;
  std::int64_t token_ = 0, row_ = 0;
};

}  // namespace

std::int64_t PlanFormat::capacity() const {
  const StepShape<std::int64_t> largest{most_tokens(), limits.rows + 1};
  return Offsets<std::int64_t>{*this, largest}.of_entries(table_width(layout));
}

void PlanFormat::write(const Step& step, const StepShape<std::int64_t>& shape,
                       std::vector<std::int32_t>& plan) const {
  const Offsets<std::int64_t> at{*this, shape};
  std::int64_t longest = 0;
  for (const Row& row : step.rows) longest = std::max(longest, row.start + row.count);
  const std::int64_t size = at.of_entries(layout.pages_for(longest));
  if (std::cmp_greater(size, plan.capacity())) plan.reserve(2 * size + 4096);
  plan.assign(size, 0);
  PlanWriter writer(at, plan);
  for (const Row& row : step.rows) writer.add(row);
  writer.pad();
}

Tensor PlanFormat::chosen_places(const Dim& count) const {
  return slice(plan_of(*this), 0, 0, count);
}

Dim pool_size(int pool) { return Dim(fmt::format("pages{}", pool)); }

Batch::Batch(const PlanFormat& format, const StepShape<Dim>& shape, DType cache_type)
    : format_(format), shape_(shape), cache_type_(cache_type), plan_(plan_of(format)) {}

Tensor Batch::of_tokens(int field) const {
  const Dim first = Offsets<Dim>{format_, shape_}.of_tokens(field);
  return slice(plan_, 0, first, first + shape_.tokens);
}

Tensor Batch::of_rows(int field) const {
  const Dim first = Offsets<Dim>{format_, shape_}.of_rows(field);
  return slice(plan_, 0, first, first + shape_.rows);
}

Tensor Batch::query_starts() const {
  const Dim first = Offsets<Dim>{format_, shape_}.of_rows(row_field::start);
  return shape_.is_ragged ? slice(plan_, 0, first, first + shape_.rows + 1) : Tensor();
}

Tensor Batch::as_given(const Tensor& per_token) const {
  return unsqueeze(per_token, shape_.is_ragged ? 0 : 1);
}

Tensor Batch::given_ids() const {
  const Tensor given = of_tokens(token_field::id);
  const Tensor chosen =
      reshape(input("chosen", DType::i32, {1, 1, format_.limits.choices, 1}), {-1});
  return as_given(where(given < 0, gather(chosen, maximum(-1 - given, 0)), given));
}

Tensor Batch::ids() const {
  const Tensor given = given_ids();
  return shape_.kind == StepKind::text ? given : where(equal(given, inserted_id), 0, given);
}

Batch::Inserts Batch::inserts(std::int64_t width) const {
  if (shape_.kind == StepKind::text) return {};
  const Tensor is_inserted =
      unsqueeze(as_given(equal(of_tokens(token_field::id), inserted_id)), -1);
  const Tensor all = input("inserts", DType::f32, {format_.most_tokens(), width});
  return {is_inserted, where(is_inserted, as_given(slice(all, 0, 0, shape_.tokens)), 0)};
}

Tensor Batch::positions() const { return as_given(of_tokens(token_field::position)); }

KeysValues Batch::append(Flow& flow, const std::string& name, const KeysValues& fresh,
                         AttentionOptions& options) const {
  const CacheLayout& layout = format_.layout;
  const int pool =
      static_cast<int>(std::ranges::find(layout.windows, options.window) - layout.windows.begin());
  const auto write = [&](const std::string& state, DType dtype, const Tensor& x) {
    const Tensor by_token = shape_.is_ragged ? swap_axes(x, 0, 2) : x;
    Tensor written = cache_write(
        flow.state(name + state, dtype, {pool_size(pool), x.dim(1), layout.page_size, x.dim(3)}),
        by_token, of_tokens(token_field::offset), of_tokens(token_field::first_page + pool));
    flow.update(written);
    return written;
  };
  const auto store = [&](const std::string& state, const Tensor& x, Tensor& scales) {
    if (cache_type_ != DType::i8) return write(state, cache_type_, x);
    const Tensor scale = maximum(max(abs(x), {-1}, true), 1e-30) * (1.0 / 127);
    scales = write(state + "_scale", DType::f32, scale);
    return write(state, DType::i8, round(x / scale));
  };
  const Offsets<Dim> at{format_, shape_};
  const Tensor tables =
      reshape(slice(plan_, 0, at.of_entries(0), at.of_entries(table_width(layout))),
              {table_width(layout), layout.key_pools(), shape_.rows});
  options.pages = swap_axes(
      reshape(slice(tables, 1, pool, pool + 1), {table_width(layout), shape_.rows}), 0, 1);
  options.key_lengths = of_rows(row_field::length);
  options.query_starts = query_starts();
  return {store(".key", fresh.keys, options.key_scales),
          fresh.values ? store(".value", fresh.values, options.value_scales) : Tensor()};
}

// A kernel's window is tied to its causal mask. So the keys that a window leaves to the span are
// copied out of their pages, and a bias is the mask.
void Batch::see_whole_span(KeysValues& all, AttentionOptions& options) const {
  if (shape_.kind != StepKind::span) return;
  const std::int64_t window = std::exchange(options.window, 0),
                     page_size = format_.layout.page_size;
  options.mask = Mask::none;
  if (window == 0) return;

  const Tensor end = slice(options.key_lengths, 0, 0, 1);
  const Tensor start = end - slice(of_rows(row_field::count), 0, 0, 1);
  const Tensor queries = minimum(start + arange(shape_.tokens), end - 1);
  const Tensor keys = start + (1 - window) + arange(shape_.tokens + (window - 1));
  // What lies outside the row may not be finite, so its ends are read again in place of that.
  const Tensor read = minimum(maximum(keys, 0), end - 1);
  const Tensor entries = floor_divide(read, page_size);
  const Tensor pages = gather(reshape(slice(options.pages, 0, 0, 1), {-1}), entries);
  const Dim heads = all.keys.dim(1);
  const Tensor rows = (pages * heads + reshape(arange(heads), {1, -1, 1})) * page_size +
                      (read - entries * page_size);
  const auto copied = [&](const Tensor& pool, const Tensor& scales) {
    const Tensor values = cast(gather(reshape(pool, {-1, pool.dim(3)}), rows), DType::f32);
    return scales ? values * gather(reshape(scales, {-1, 1}), rows) : values;
  };
  all = {copied(all.keys, options.key_scales), copied(all.values, options.value_scales)};
  const Tensor is_seen = logical_and(equal(keys, read), keys > unsqueeze(queries, 1) - window);
  options = {.scale = options.scale,
             .bias = where(is_seen, full({}, 0), -std::numeric_limits<double>::infinity())};
}

AttentionOptions Batch::to_sources(std::int64_t keys) const {
  const Tensor sources = of_rows(row_field::source);
  const Tensor lengths = minimum(of_rows(row_field::length), 1) * keys;
  if (!shape_.is_ragged)
    return {.key_lengths = shape_.rows == 1 ? Tensor() : lengths, .slots = sources};
  return {.key_lengths = lengths, .pages = unsqueeze(sources, 1), .query_starts = query_starts()};
}

StateRows Batch::states() const {
  const Tensor counts = of_rows(row_field::count);
  return {.slot_count = pool_size(format_.layout.key_pools()),
          .slots = of_rows(row_field::state),
          .resume = of_rows(row_field::length) > counts,
          .counts = counts,
          .starts = shape_.is_ragged ? of_rows(row_field::start) : Tensor(),
          .rows = shape_.is_ragged ? of_tokens(token_field::row) : Tensor()};
}

}  // namespace warploom::generate
