#include "runtime/prepared_weights.h"

#include <algorithm>
#include <set>

#include "base/digest.h"
#include "base/fail.h"
#include "base/free_memory.h"
#include "base/parallel.h"
#include "compile/pipeline.h"
#include "ir/array_part.h"
#include "ir/primitives.h"
#include "ir/printer.h"
#include "ir/quantise.h"
#include "ir/rewrite.h"
#include "runtime/f16_range.h"
#include "warploom/ops.h"

namespace warploom::runtime {
namespace {

constexpr std::size_t upload_threads = 16;
constexpr std::size_t piece_bytes = 4 << 20;

/// Keys name arrays by address, so a prepared weight keeps its source alive.
struct MemoryAndSource {
  Tensor source;
  std::shared_ptr<Memory> memory;
};

struct PinnedBlock final : ArrayOwner {
  explicit PinnedBlock(std::shared_ptr<std::byte> block) : block(std::move(block)) {}

  std::shared_ptr<std::byte> block;
};

/// What was stored as f16 fits it.
bool needs_check(const compile::Storage& weight) {
  const auto is_wider = [](const Tensor& x) { return x.dtype() != DType::f16; };
  return weight.is_guarded && std::ranges::any_of(ir::topological_order({weight.source}), is_wider);
}

void check_range(const compile::Storage& weight, const std::vector<Array>& parts) {
  const auto misfits = [&](const Array& part) { return has_left_range(part, weight.source); };
  if (needs_check(weight) && std::ranges::any_of(parts, misfits)) throw RangeFault{};
}

std::string weight_key(const compile::Storage& weight) {
  std::string work = ir::fingerprint(weight.source) + (needs_check(weight) ? " checked" : "");
  if (!weight.form.packed) return work;
  return fmt::format("{} packed as {} in {}", work, to_string(weight.type), weight.form.parts);
}

bool is_stack(const Tensor& source) {
  const auto* concat = ir::op_of<ir::Concat>(source);
  return concat != nullptr && concat->axis == 0;
}

/// Whether a slice lies in one piece in an array that is kept in any case.
bool is_stored_rows(const Tensor& slice) {
  const ir::Slice& cut = *ir::op_of<ir::Slice>(slice);
  if (is_quantised(slice.dtype())) return ir::is_whole_blocks(slice);
  return cut.axis == 0 && cut.step == 1 && ir::op_of<ir::Constant>(ir::input_of(slice)) != nullptr;
}

std::size_t converted_bytes(const Tensor& source) {
  if (ir::op_of<ir::Reshape>(source) != nullptr) return converted_bytes(ir::input_of(source));
  return ir::is_cast(source) ? source.type().bytes() : 0;
}

void evict_arrays(const Tensor& source) {
  for (const Tensor& value : ir::topological_order({source})) {
    if (const auto* leaf = ir::op_of<ir::Constant>(value)) leaf->value.evict();
  }
}

std::string file_of(const Tensor& source) {
  for (const Tensor& value : ir::topological_order({source})) {
    const auto* leaf = ir::op_of<ir::Constant>(value);
    if (leaf != nullptr && !leaf->value.file().empty()) return leaf->value.file();
  }
  return {};
}

/// So that a mapped array is never all in memory.
void for_each_piece(const Array& values,
                    const std::function<void(std::span<const std::byte>)>& visit) {
  for (std::span rest = values.bytes(); !rest.empty(); values.evict()) {
    const std::size_t size = std::min(piece_bytes, rest.size());
    visit(rest.first(size));
    rest = rest.subspan(size);
  }
}

Digest digest_in_pieces(const Array& values) {
  std::vector<Digest> digests;
  for_each_piece(values, [&](auto piece) { digests.push_back(digest_of(piece)); });
  return digest_of(std::as_bytes(std::span(digests)));
}

}  // namespace

std::vector<Memory*> pointers_to(const SharedMemories& memories) {
  std::vector<Memory*> pointers(memories.size());
  std::ranges::transform(memories, pointers.begin(), [](const auto& each) { return each.get(); });
  return pointers;
}

std::size_t distinct_bytes(const SharedMemories& memories) {
  std::size_t bytes = 0;
  for (const auto& memory : std::set(memories.begin(), memories.end())) {
    if (memory) bytes += memory->size();
  }
  return bytes;
}

SharedMemories PreparedWeights::get(const compile::Program& program, bool on_host) {
  const std::vector<compile::Storage>& storages = program.storages;
  const std::scoped_lock lock(mutex_);
  std::erase_if(prepared_, [](const auto& entry) { return entry.second.expired(); });
  SharedMemories memories(storages.size());
  std::vector<std::weak_ptr<Memory>*> known(storages.size());
  std::set<const std::weak_ptr<Memory>*> seen;
  std::vector<std::size_t> missing;
  for (std::size_t i = 0; i < storages.size(); ++i) {
    if (storages[i].kind != compile::StorageKind::weight || storages[i].on_host != on_host)
      continue;
    known[i] = &prepared_[weight_key(storages[i])];
    memories[i] = known[i]->lock();
    if (!memories[i] && seen.insert(known[i]).second) missing.push_back(i);
  }
  // A converted weight is held twice until it is packed, which costs least before the rest are.
  std::ranges::stable_sort(missing, std::greater(),
                           [&](std::size_t i) { return converted_bytes(storages[i].source); });
  // One thread cannot feed a GPU. On the CPU, each further one would hold one more weight twice.
  for_each_in_parallel(missing.size(), backend_.is_host() ? 1 : upload_threads,
                       [&](std::size_t job) {
                         const std::size_t i = missing[job];
                         *known[i] = memories[i] = prepare(storages[i]);
                       });
  for (std::size_t i = 0; i < storages.size(); ++i) {
    if (known[i] != nullptr) memories[i] = known[i]->lock();
  }
  return memories;
}

std::vector<std::shared_ptr<const StreamedWeight>> PreparedWeights::get_streamed(
    std::span<const compile::Storage* const> weights) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(streamed_, [](const auto& entry) { return entry.second.expired(); });
  std::vector<std::shared_ptr<const StreamedWeight>> found;
  std::vector<std::pair<const compile::Storage*, StreamedWeight*>> missing;
  for (const compile::Storage* weight : weights) {
    std::weak_ptr<const StreamedWeight>& known = streamed_[weight_key(*weight)];
    if (found.emplace_back(known.lock())) continue;
    const auto fresh = std::make_shared<StreamedWeight>();
    missing.emplace_back(weight, fresh.get());
    known = found.back() = fresh;
  }
  for_each_in_parallel(missing.size(), upload_threads, [&](std::size_t job) {
    *missing[job].second = prepare_streamed(*missing[job].first);
  });
  return found;
}

std::vector<const compile::Storage*> PreparedWeights::missing(const compile::Program& program) {
  const std::scoped_lock lock(mutex_);
  std::vector<const compile::Storage*> weights;
  std::set<std::string> seen;
  for (const compile::Storage& storage : program.storages) {
    if (storage.kind != compile::StorageKind::weight || storage.on_host) continue;
    const auto [key, is_new] = seen.insert(weight_key(storage));
    const auto known = prepared_.find(*key);
    if (is_new && (known == prepared_.end() || known->second.expired()))
      weights.push_back(&storage);
  }
  return weights;
}

std::size_t PreparedWeights::entry_count() {
  const std::scoped_lock lock(mutex_);
  return prepared_.size();
}

std::shared_ptr<Memory> PreparedWeights::prepare(const compile::Storage& weight) {
  const auto prepared = std::make_shared<MemoryAndSource>(MemoryAndSource{
      weight.source, memory_.allocate(weight.type.bytes(), [&] { return load(weight); })});
  // Otherwise the mapped file and the prepared copy would both count towards the process's memory.
  evict_arrays(weight.source);
  return {prepared, prepared->memory.get()};
}

std::shared_ptr<Memory> PreparedWeights::load(const compile::Storage& weight) {
  const bool in_parts = backend_.loads_in_parts() && !weight.form.packed;
  const std::vector<Array> parts =
      in_parts ? parts_of(weight.source) : std::vector{values_of(weight.source)};
  check_range(weight, parts);
  return in_parts
             ? backend_.load_stacked(parts)
             : backend_.load_weight(parts[0].reshaped(weight.type.shape.numbers()), weight.form);
}

StreamedWeight PreparedWeights::prepare_streamed(const compile::Storage& weight) {
  std::vector<Array> parts = parts_of(weight.source);
  check_range(weight, parts);
  // A pinned copy moves several times as fast as a mapped file, but the system cannot reclaim it.
  const std::size_t bytes = weight.type.bytes();
  const bool has_room = available_memory_bytes() > bytes + total_memory_bytes() / 4;
  const std::shared_ptr<std::byte> pinned = has_room ? backend_.allocate_pinned(bytes) : nullptr;
  if (!pinned) return {weight.source, std::move(parts)};
  std::byte* next = pinned.get();
  for (const Array& part : parts) next = std::ranges::copy(part.bytes(), next).out;
  evict_arrays(weight.source);
  return {weight.source,
          {Array::borrow(weight.type.type(), pinned.get(), std::make_shared<PinnedBlock>(pinned))}};
}

std::vector<Array> PreparedWeights::parts_of(const Tensor& source) {
  if (ir::op_of<ir::Reshape>(source) != nullptr) return parts_of(ir::input_of(source));
  if (!is_stack(source)) return {values_of(source)};
  std::vector<Array> parts;
  for (const Tensor& part : source.node().inputs) parts.push_back(values_of(part));
  return parts;
}

Array PreparedWeights::values_of(const Tensor& source) {
  if (const auto* leaf = ir::op_of<ir::Constant>(source)) return leaf->value;
  if (const auto* leaf = ir::op_of<ir::Regrouped>(source)) return (*leaf->maker)();
  if (ir::op_of<ir::Reshape>(source) != nullptr)
    return values_of(ir::input_of(source)).reshaped(source.shape());
  if (ir::op_of<ir::Quantise>(source) != nullptr)
    return quantise(ir::input_of(source), source.dtype());
  if (const auto* cut = ir::op_of<ir::Slice>(source); cut && is_stored_rows(source)) {
    const Array whole = values_of(ir::input_of(source));
    const std::size_t row_bytes = whole.bytes().size() / whole.shape()[0];
    return ir::array_part(whole, source.type(), cut->begin * row_bytes);
  }
  if (ir::is_cast(source) && is_float(source.dtype()) &&
      ir::input_of(source).dtype() == DType::f32 &&
      ir::input_of(source).type().bytes() > piece_bytes) {
    return narrow(values_of(ir::input_of(source)), source.dtype());
  }
  if (!is_stack(source)) return compute(source);

  Array stacked(source.dtype(), source.shape());
  std::byte* next = stacked.mutable_bytes().data();
  for (const Tensor& part : source.node().inputs) {
    next = std::ranges::copy(values_of(part).bytes(), next).out;
    evict_arrays(part);
  }
  return stacked;
}

Array PreparedWeights::narrow(const Array& floats, DType dtype) {
  Array narrowed(dtype, floats.shape());
  std::byte* next = narrowed.mutable_bytes().data();
  for_each_piece(floats, [&](auto piece) {
    const auto count = static_cast<std::int64_t>(piece.size() / sizeof(float));
    const Tensor wide = constant(Array::borrow({DType::f32, {count}}, piece.data(), nullptr));
    const Array part = compute(cast(wide, dtype));
    next = std::ranges::copy(part.bytes(), next).out;
  });
  return narrowed;
}

Array PreparedWeights::quantise(const Tensor& source, DType dtype) {
  Array values = values_of(source);
  if (values.dtype() == dtype) return values;
  // Keyed by contents, so that no two fine-tunes collide, whatever their files are called.
  const std::string key = fmt::format("{} {} as {}", to_string(values.type()),
                                      to_hex(digest_in_pieces(values)), to_string(dtype));
  if (std::optional<Array> entry = cache_.find(CacheKind::weights, key)) {
    entry->evict();  // Checking it has read all of it.
    return ir::array_part(*entry, {dtype, values.shape()});
  }
  Array quantised = ir::quantise(values, dtype, threads_);
  cache_.store(CacheKind::weights, key, quantised.bytes(), file_of(source));
  return quantised;
}

Array PreparedWeights::compute(const Tensor& source) {
  Backend& host = host_();
  const compile::Program program = compile::compile_weight(source, host);
  SharedMemories operands(program.storages.size());
  for (std::size_t id = 0; id < program.storages.size(); ++id) {
    const compile::Storage& storage = program.storages[id];
    if (storage.kind != compile::StorageKind::weight) continue;
    operands[id] = host.load_weight(
        values_of(storage.source).reshaped(storage.type.shape.numbers()), storage.form);
  }
  const std::shared_ptr<Memory> output = host.allocate(source.type().bytes());
  const std::unique_ptr<Module> module = host.load(program, pointers_to(operands));
  const std::unique_ptr<Instance> instance = module->instantiate();
  instance->bind(std::vector{output.get()});
  try {
    instance->run(0);
  } catch (const IndexFault&) {
    reject("an index is out of range in the weight {}", ir::summarise(source));
  }
  Array values(source.dtype(), source.shape());
  output->read(values.mutable_bytes());
  return values;
}

}  // namespace warploom::runtime
