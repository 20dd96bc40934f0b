#include "models/decoder/seating.h"

#include <algorithm>
#include <limits>

#include "base/fail.h"

namespace warploom::decoder {
namespace {

constexpr int usual_batch = 32, largest_batch = 1024;
constexpr std::uint64_t taken = std::numeric_limits<std::uint64_t>::max();

}  // namespace

Seating::Cache::Cache(Engine& engine, CacheSize size, bool is_shared)
    : session(engine, size), is_shared(is_shared), released(size.slots) {}

Seating::Seating(Engine& engine, int batch, bool reproducible, Reporter reporter)
    : engine_(engine),
      most_calls_(batch == 0 ? usual_batch : batch),
      expects_company_(batch != 0),
      reproducible_(reproducible),
      reporter_(std::move(reporter)) {
  if (batch < 0 || batch > largest_batch) {
    reject("the batch must be from 0 to {} calls, not {}", largest_batch, batch);
  }
}

// The smallest that will do, and of those the one that others use too.
Seating::Cache* Seating::find_cache(std::int64_t context) {
  const auto rank = [](const Cache& c) {
    return std::pair(c.session.size().context, !c.is_shared);
  };
  Cache* best = nullptr;
  for (Cache& cache : caches_) {
    const auto [slots, length] = cache.session.size();
    const bool suits = reproducible_ ? length == context : length >= context;
    if (suits && cache.calls < slots && (!best || rank(cache) < rank(*best))) best = &cache;
  }
  return best;
}

Seating::Cache* Seating::add_cache(std::int64_t context) {
  const auto is_the_one = [&](const Cache& cache) {
    return cache.is_shared && cache.session.size().context == context;
  };
  if (std::ranges::any_of(caches_, is_the_one)) return nullptr;
  caches_.remove_if([](const Cache& cache) { return cache.calls == 0; });
  expects_company_ = expects_company_ || calls_ > 0;
  const int wanted = expects_company_ ? most_calls_ : 1;
  const CacheSize size = engine_.affordable({wanted, context});
  if (size.slots < wanted) {
    reporter_.warn(fmt::format("the memory holds caches of {} tokens for {} calls at once, not {}",
                               context, size.slots, wanted));
  }
  return &caches_.emplace_back(engine_, size, expects_company_);
}

// A slot that this prompt mostly continues, or else the one that has been idle longest: a shared
// opening, such as a system message, is no reason to drop another chat's history.
Seat Seating::best_seat(Cache& cache, std::span<const TokenId> prompt) const {
  std::optional<Seat> best;
  std::pair<std::size_t, std::uint64_t> best_merit;
  for (int slot = 0; slot < std::ssize(cache.released); ++slot) {
    if (cache.released[slot] == taken) continue;
    const std::span<const TokenId> held = cache.session.tokens(slot);
    const std::size_t common = std::ranges::mismatch(prompt, held).in1 - prompt.begin();
    // The last token runs again in any case, since its logits were not kept.
    const std::size_t kept =
        reproducible_ ? 0 : cache.session.keepable(slot, std::min(common, prompt.size() - 1));
    const bool continues = 2 * kept >= std::min(held.size(), prompt.size());
    const std::pair merit(continues ? kept : 0, taken - cache.released[slot]);
    if (best && merit <= best_merit) continue;
    best = {&cache.session, slot, kept};
    best_merit = merit;
  }
  return *best;
}

std::optional<Seat> Seating::take(std::span<const TokenId> prompt, std::int64_t context) {
  if (calls_ == most_calls_) return std::nullopt;
  Cache* cache = find_cache(context);
  if (cache == nullptr) cache = add_cache(context);
  if (cache == nullptr) return std::nullopt;
  const Seat seat = best_seat(*cache, prompt);
  cache->released[seat.slot] = taken;
  ++cache->calls;
  ++calls_;
  return seat;
}

void Seating::release(const Seat& seat, bool failed) {
  const auto cache =
      std::ranges::find(caches_, seat.session, [](const Cache& c) { return &c.session; });
  cache->released[seat.slot] = ++clock_;
  --cache->calls;
  --calls_;
  cache->has_failed = cache->has_failed || failed;
  const bool is_outgrown = expects_company_ && !cache->is_shared;
  if (cache->calls == 0 && (is_outgrown || cache->has_failed)) caches_.erase(cache);
}

}  // namespace warploom::decoder
