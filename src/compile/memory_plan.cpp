#include <algorithm>
#include <numeric>

#include "base/arithmetic.h"
#include "compile/passes.h"

namespace warploom::compile {
namespace {

// Enough for any vector load, and what the CUDA libraries assume of an allocation.
constexpr std::int64_t alignment = 256;

/// Bytes of the arena that hold one storage, or several that each overwrite the one before.
struct Block {
  int first_step = 0;
  int last_step = 0;
  std::size_t bytes = 0;
  std::size_t offset = 0;
};

const Expr* elementwise_part(const Kernel& step) {
  if (const auto* region = std::get_if<RegionKernel>(&step)) return &region->expr;
  const auto* matmul = std::get_if<MatmulKernel>(&step);
  return matmul != nullptr ? &matmul->epilogue : nullptr;
}

/// A scratch storage that `step` reads for the last time, and only where it writes its one result.
StorageId overwritable_by(int step, const Program& program, const std::vector<Uses>& uses) {
  const Expr* expr = elementwise_part(program.steps[step]);
  if (expr == nullptr || expr->stores.size() != 1) return no_storage;
  const View& result = expr->stores[0].access.view;
  for (const Instr& instr : expr->instrs) {
    const View& view = instr.access.view;
    if (instr.kind != InstrKind::load || !instr.access.subscripts.empty() ||
        program.storages[view.storage].kind != StorageKind::scratch ||
        uses[view.storage].readers.back() != step || uses[view.storage].writers.back() > step ||
        view.layout != result.layout || is_quantised(result.dtype) || is_quantised(view.dtype) ||
        size_of(view.dtype) != size_of(result.dtype)) {
      continue;
    }
    int reads = 0;
    for_each_read(program.steps[step],
                  [&](const View& other) { reads += other.storage == view.storage ? 1 : 0; });
    if (reads == 1) return view.storage;
  }
  return no_storage;
}

/// Largest first, each at the lowest offset that is free throughout its life. Returns the total.
std::size_t place(std::vector<Block>& blocks) {
  std::vector<Block*> by_size(blocks.size()), by_offset;
  std::iota(by_size.begin(), by_size.end(), blocks.data());
  std::ranges::stable_sort(by_size, std::greater(), &Block::bytes);
  std::size_t total = 0;
  for (Block* block : by_size) {
    for (const Block* other : by_offset) {
      if (other->last_step < block->first_step || block->last_step < other->first_step) continue;
      if (block->offset + block->bytes <= other->offset) break;
      block->offset = std::max(block->offset, other->offset + other->bytes);
    }
    by_offset.insert(std::ranges::upper_bound(by_offset, block->offset, {}, &Block::offset), block);
    total = std::max(total, block->offset + block->bytes);
  }
  return total;
}

}  // namespace

void plan_memory(Program& program) {
  constexpr int unplaced = -1;
  const std::vector<Uses> uses = uses_of(program);
  std::vector<Block> blocks;
  std::vector<int> block_of(program.storages.size(), unplaced);
  for (int step = 0; step < std::ssize(program.steps); ++step) {
    for_each_write(program.steps[step], [&](const View& view) {
      const Storage& storage = program.storages[view.storage];
      if (storage.kind != StorageKind::scratch || block_of[view.storage] != unplaced) return;
      const StorageId reused = overwritable_by(step, program, uses);
      if (reused == no_storage) blocks.push_back({.first_step = step});
      block_of[view.storage] =
          reused == no_storage ? static_cast<int>(blocks.size() - 1) : block_of[reused];

      Block& block = blocks[block_of[view.storage]];
      const Uses& use = uses[view.storage];
      block.last_step = std::max(use.writers.back(), use.readers.empty() ? 0 : use.readers.back());
      if (storage.backup_of != no_storage) block.last_step = static_cast<int>(program.steps.size());
      block.bytes = std::max<std::size_t>(block.bytes, round_up(storage.type.bytes(), alignment));
    });
  }
  program.arena_bytes = place(blocks);
  for (std::size_t id = 0; id < block_of.size(); ++id) {
    if (block_of[id] != unplaced) program.storages[id].offset = blocks[block_of[id]].offset;
  }
}

}  // namespace warploom::compile
