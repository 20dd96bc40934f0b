#include "generate/pool_memory.h"

#include <algorithm>

#include "generate/batch.h"
#include "warploom/error.h"

namespace warploom::generate {
namespace {

constexpr std::int64_t first_tokens = 4096, first_states = 4;

/// Of the memory that the weights leave. Main memory has more other uses than a GPU's.
constexpr double share_on_host = 0.5, share_on_accelerator = 0.8, most_share = 0.95;

/// Of that share, for pages that no sequence is using.
constexpr double idle_share = 0.125;

Dims with_pages(const TensorType& page, const Dim& pages) {
  Dims shape = page.shape;
  shape[0] = pages;
  return shape;
}

Tensor whole_pages(const Tensor& to, const Tensor& pages, const Tensor& places) {
  return cache_write(to, pages, full({pages.dim(0)}, 0, DType::i32), places);
}

}  // namespace

PoolMemory::PoolMemory(Device device, const CacheLayout& layout,
                       const std::vector<FunctionPort>& ports, std::size_t limit)
    : device_(std::move(device)), layout_(layout), limit_(limit), pools_(layout.pools()) {
  for (int index = 0; index < layout.pools(); ++index) {
    Pool& pool = pools_[index];
    for (const auto& [name, kind, spec] : ports) {
      if (kind != PortKind::state || to_string(spec.shape[0]) != to_string(pool_size(index)))
        continue;
      Dims shape = spec.shape;
      shape[0] = 1;
      pool.page_bytes +=
          pool.states.emplace_back(State{name, {spec.dtype, shape.numbers()}}).page.bytes();
    }
    const bool has_keys = index < layout.key_pools();
    const std::int64_t tokens =
        has_keys && layout.windows[index] > 0 ? first_tokens / 2 : first_tokens;
    pool.first_size =
        layout.spare_pages(index) +
        (has_keys ? layout.pages_for(std::min(tokens, 4 * layout.context)) : first_states);
  }
}

NamedSizes PoolMemory::sizes() const {
  NamedSizes sizes;
  // One that is still empty gets a size that is like any other.
  for (int i = 0; i < std::ssize(pools_); ++i)
    sizes[to_string(pool_size(i))] = std::max<std::int64_t>(pages(i), 2);
  return sizes;
}

std::size_t PoolMemory::bytes() const {
  std::size_t bytes = 0;
  for (const Pool& pool : pools_) bytes += pool.page_bytes * pool.pages;
  return bytes;
}

std::size_t PoolMemory::bytes_for(std::int64_t tokens) const {
  std::size_t bytes = 0;
  for (int index = 0; index < layout_.pools(); ++index) {
    const Pool& pool = pools_[index];
    const std::int64_t whole =
        layout_.spare_pages(index) + layout_.pages_for(std::min(tokens, layout_.context));
    const bool keeps_all = index < layout_.key_pools() && layout_.windows[index] == 0;
    bytes += pool.page_bytes * (keeps_all ? whole : pool.first_size);
  }
  return bytes;
}

std::int64_t PoolMemory::affordable(int index, std::int64_t pages, bool is_needed,
                                    std::optional<std::size_t> kept) const {
  const Pool& pool = pools_[index];
  const auto held = static_cast<double>(bytes());
  const double share = kept                           ? most_share
                       : device_.info().name == "cpu" ? share_on_host
                                                      : share_on_accelerator;
  const double all =
      static_cast<double>(device_.free_memory()) - static_cast<double>(kept.value_or(0)) + held;
  double limit = all * share * (is_needed ? 1 : idle_share);
  if (limit_ > 0) limit = std::min(static_cast<double>(limit_), all * most_share);
  const auto room =
      static_cast<std::int64_t>((limit - held) / static_cast<double>(pool.page_bytes));
  if (pages - pool.pages > room) return pool.pages;
  // The other pools will have to grow too.
  const std::int64_t most = pool.pages + room / (pools_.size() > 1 ? 2 * std::ssize(pools_) : 1);
  return std::max(pages,
                  std::min(std::max({2 * pool.pages, pool.first_size, pages + pages / 4}), most));
}

// One state at a time, so that both sizes are never held whole.
void PoolMemory::resize(int index, std::int64_t pages) {
  Pool& pool = pools_[index];
  pool.copier.reset();
  for (std::size_t done = 0; done < pool.states.size(); ++done) {
    try {
      resize(pool.states[done], pages);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::out_of_memory) throw;
      while (done-- > 0) resize(pool.states[done], pool.pages);
      return;
    }
  }
  pool.pages = pages;
}

void PoolMemory::resize(State& state, std::int64_t pages) {
  const DType dtype = state.page.dtype;
  const Buffer old = state.buffer;
  const Buffer fresh =
      pages > 0 ? Buffer(device_, TensorType{dtype, with_pages(state.page, pages).numbers()})
                : Buffer();
  if (old && fresh) {
    auto mover = movers_.find(to_string(state.page));
    if (mover == movers_.end()) {
      const Tensor kept = slice(input("old", dtype, with_pages(state.page, "old")), 0, 0, "kept");
      const Tensor to = warploom::state("new", dtype, with_pages(state.page, "new"));
      const Graph graph = Graph().update(whole_pages(to, kept, arange("kept")));
      mover = movers_.emplace(to_string(state.page), Function(graph, device_)).first;
    }
    const std::int64_t had = old.type().shape[0];
    Context context(
        mover->second.plan({{"old", had}, {"new", pages}, {"kept", std::min(had, pages)}}));
    context.bind("old", old);
    context.bind("new", fresh);
    context.run();
  }
  state.buffer = fresh;
}

const Buffer* PoolMemory::find(const std::string& name) const {
  for (const Pool& pool : pools_) {
    const auto state = std::ranges::find(pool.states, name, &State::name);
    if (state != pool.states.end()) return &state->buffer;
  }
  return nullptr;
}

PoolMemory::Copier& PoolMemory::copier_of(Pool& pool) {
  if (pool.copier) return *pool.copier;
  if (!pool.out) {
    Graph out, in;
    const Tensor page = input("page", DType::i32, {1});
    for (const auto& [name, type, buffer] : pool.states) {
      const Dims all = with_pages(type, "pages");
      out.output(name + ".copy", gather(input(name, type.dtype, all), page));
      in.update(whole_pages(state(name, type.dtype, all),
                            input(name + ".copy", type.dtype, type.shape), page));
    }
    pool.out.emplace(out, device_);
    pool.in.emplace(in, device_);
  }
  const NamedSizes sizes{{"pages", pool.pages}};
  Copier copier{Context(pool.out->plan(sizes)), Context(pool.in->plan(sizes))};
  for (const auto& [name, type, buffer] : pool.states) {
    copier.out.bind(name, buffer);
    copier.in.bind(name, buffer);
    copier.in.bind(name + ".copy", copier.out.buffer(name + ".copy"));
  }
  return pool.copier.emplace(std::move(copier));
}

Event PoolMemory::copy(const PageCopy& copy, const Event& after) {
  auto& [out, in] = copier_of(pools_[copy.pool]);
  out.set<PageId>("page", {&copy.from, 1});
  in.set<PageId>("page", {&copy.to, 1});
  return in.submit(out.submit(after));
}

}  // namespace warploom::generate
