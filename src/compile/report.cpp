#include "compile/report.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

namespace warploom::compile {
namespace {

using Lines = std::vector<std::string>;

/// The distinct ops of an expression, in order of first use.
std::string ops_of(const Expr& expr) {
  std::vector<std::string_view> names;
  const auto note = [&](std::string_view name) {
    if (std::ranges::find(names, name) == names.end()) names.push_back(name);
  };
  for (const Instr& instr : expr.instrs) {
    if (!instr.access.subscripts.empty()) note("gather");
    if (instr.kind == InstrKind::reduce) note(to_string(instr.reduce));
    if (instr.kind == InstrKind::apply && instr.op != ir::ScalarOp::cast) {
      note(ir::traits(instr.op).name);
    }
  }
  for (const Store& store : expr.stores) {
    if (!store.access.subscripts.empty()) note("scatter");
  }
  return fmt::format("{}", fmt::join(names, " "));
}

std::string text_of(const View& view, const Program& program) {
  if (view.storage == no_storage) return to_string(view.layout);
  const std::string& name = program.storages[view.storage].name;
  return fmt::format("@{} {}{}{}", view.storage, to_string(view.dtype), to_string(view.layout),
                     name.empty() ? "" : " (" + name + ")");
}

std::string text_of(const Access& access, const Program& program) {
  std::string text = text_of(access.view, program);
  for (const Subscript& subscript : access.subscripts) {
    text += fmt::format(" + v{} * {}", subscript.value, subscript.stride);
  }
  return text;
}

std::string text_of(const Instr& instr, const Program& program) {
  switch (instr.kind) {
    case InstrKind::literal: return fmt::format("{:g}", instr.literal);
    case InstrKind::load: return "load " + text_of(instr.access, program);
    case InstrKind::iota: return "iota " + text_of(instr.access, program);
    case InstrKind::accumulator: return fmt::format("result of part {}", instr.part);
    case InstrKind::reduce:
      return fmt::format("{} of {} v{}", to_string(instr.reduce), instr.extent, instr.args[0]);
    case InstrKind::apply: break;
  }
  return fmt::format("{} v{}", ir::traits(instr.op).name, fmt::join(instr.args, ", v"));
}

void add_lines(Lines& lines, const Expr& expr, const Program& program) {
  for (std::size_t i = 0; i < expr.instrs.size(); ++i) {
    const Instr& instr = expr.instrs[i];
    lines.push_back(
        fmt::format("v{}: {} = {}", i, to_string(instr.dtype), text_of(instr, program)));
  }
  for (const Store& store : expr.stores) {
    lines.push_back(fmt::format("store v{} to {}", store.value, text_of(store.access, program)));
  }
}

Lines details_of(const Kernel& kernel, const Program& program) {
  Lines lines;
  const auto operand = [&](std::string_view role, const std::optional<View>& view) {
    if (view) lines.push_back(fmt::format("{} {}", role, text_of(*view, program)));
  };
  if (const auto* region = std::get_if<RegionKernel>(&kernel)) {
    add_lines(lines, region->expr, program);
  } else if (const auto* matmul = std::get_if<MatmulKernel>(&kernel)) {
    if (matmul->prologue) add_lines(lines, *matmul->prologue, program);
    operand("lhs", matmul->lhs);
    operand("rhs", matmul->rhs);
    operand("choices", matmul->choices);
    add_lines(lines, matmul->epilogue, program);
  } else if (const auto* routine = std::get_if<RoutineKernel>(&kernel)) {
    for (const auto& view : routine->inputs) operand("input", view);
    for (const View& view : routine->results) operand("result", view);
  } else {
    const auto& attention = std::get<AttentionKernel>(kernel);
    operand("queries", attention.queries);
    operand("keys", attention.keys);
    operand("values", attention.values);
    operand("bias", attention.bias);
    operand("key lengths", attention.key_lengths);
    operand("slots", attention.slots);
    operand("pages", attention.pages);
    operand("query starts", attention.query_starts);
    operand("key scales", attention.key_scales);
    operand("value scales", attention.value_scales);
    operand("sinks", attention.sinks);
    operand("result", attention.result);
  }
  return lines;
}

double distinct_bytes(const View& view) {
  const StorageBlock block = block_of(view.dtype);
  double bytes = static_cast<double>(block.bytes) / block.elements;
  const Axis all = view.layout.flattened();
  for (const Run& run : all.runs()) bytes *= run.stride == 0 ? Dim(1) : run.size;
  return bytes;
}

}  // namespace

std::string summarise(const Kernel& kernel) {
  if (const auto* region = std::get_if<RegionKernel>(&kernel)) {
    const std::string ops = ops_of(region->expr);
    return fmt::format("region {}x{}: {}", region->expr.rows, region->expr.cols,
                       ops.empty() ? "copy" : ops);
  }
  if (const auto* matmul = std::get_if<MatmulKernel>(&kernel)) {
    const std::string after = ops_of(matmul->epilogue);
    return fmt::format("{}matmul {}{}x{}x{}{}{}", matmul->choices ? "indexed " : "",
                       matmul->batch() > 1 ? fmt::format("{} of ", matmul->batch()) : "",
                       matmul->m(), matmul->rhs.size(1), matmul->k(),
                       matmul->prologue ? ", after " + ops_of(*matmul->prologue) : "",
                       after.empty() ? "" : ", then " + after);
  }
  if (const auto* routine = std::get_if<RoutineKernel>(&kernel)) {
    return fmt::format("{} {}", routine->op->name(),
                       fmt::join(routine->results.back().layout.shape(), "x"));
  }
  const auto& attention = std::get<AttentionKernel>(kernel);
  constexpr std::array<std::string_view, 3> masks{"", ", causal", ", sliding window"};
  return fmt::format("attention {} over {} keys{}",
                     fmt::join(attention.queries.layout.shape(), "x"), attention.key_count(),
                     masks.at(static_cast<std::size_t>(attention.mask)));
}

Cost cost_of(const Kernel& kernel) {
  Cost cost;
  const auto count = [&](const View& view) { cost.bytes += distinct_bytes(view); };
  for_each_read(kernel, count);
  for_each_write(kernel, count);
  if (const auto* matmul = std::get_if<MatmulKernel>(&kernel)) {
    cost.flops = 2.0 * matmul->batch() * matmul->m() * matmul->rhs.size(1) * matmul->k();
    // At most one matrix is read for each batch.
    if (const std::int64_t count = matmul->rhs.size(0);
        matmul->choices && matmul->batch() < count) {
      cost.bytes -= distinct_bytes(matmul->rhs) / count * (count - matmul->batch());
    }
  } else if (const auto* attention = std::get_if<AttentionKernel>(&kernel)) {
    const View& queries = attention->queries;
    cost.flops = 2.0 * queries.size(0) * queries.size(1) * queries.size(2) *
                 attention->likely_key_limit() * (queries.size(3) + attention->values.size(3));
    // Only a run knows how many pages its rows have, so these bytes are for one each.
    if (attention->pages) {
      cost.bytes = 2 * distinct_bytes(queries) +
                   (distinct_bytes(attention->keys) + distinct_bytes(attention->values)) /
                       attention->keys.size(0) * queries.size(0);
    }
  }
  return cost;
}

Listing list_steps(const Program& program, const Placement& target) {
  const std::vector<Uses> uses = uses_of(program);
  Listing listing;
  for (int step = 0; step < std::ssize(program.steps); ++step) {
    const Kernel& kernel = program.steps[step];
    ListingEntry entry{
        .title = fmt::format("step {}: {} [{}]", step, summarise(kernel),
                             target.implementation_on(program.is_on_host(step), kernel, program)),
        .details = details_of(kernel, program)};
    for_each_read(kernel, [&](const View& view) {
      for (const int writer : uses[view.storage].writers) {
        if (writer < step) entry.sources.push_back(writer);
      }
    });
    listing.push_back(std::move(entry));
  }
  return listing;
}

Listing list_storages(const Program& program) {
  constexpr std::array<std::string_view, 5> kinds{"input", "state", "output", "weight", "scratch"};
  const std::vector<Uses> uses = uses_of(program);
  Listing listing;
  std::size_t scratch_bytes = 0;
  for (std::size_t id = 0; id < program.storages.size(); ++id) {
    const Storage& storage = program.storages[id];
    std::string place = storage.name + (storage.form.packed ? " (packed)" : "");
    if (storage.on_host) place += " (on the host)";
    if (storage.kind == StorageKind::scratch) {
      const Uses& use = uses[id];
      place = fmt::format("at {}, steps {} to {}", storage.offset, use.writers.front(),
                          use.readers.empty() ? use.writers.back() : use.readers.back());
      scratch_bytes += storage.type.bytes();
    }
    listing.push_back({.title = fmt::format("@{}: {} {}, {} bytes, {}", id,
                                            kinds.at(static_cast<std::size_t>(storage.kind)),
                                            to_string(storage.type), storage.type.bytes(), place)});
  }
  listing.push_back({.title = fmt::format("arena: {} bytes hold {} bytes of scratch",
                                          program.arena_bytes, scratch_bytes)});
  return listing;
}

}  // namespace warploom::compile
