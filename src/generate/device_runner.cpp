#include "generate/device_runner.h"

#include <algorithm>
#include <utility>

#include "base/free_memory.h"
#include "warploom/error.h"

namespace warploom::generate {
namespace {

constexpr std::size_t contexts_on_host = 12, contexts_on_accelerator = 32;

StepKind kind_of(const Step& step) {
  if (step.is_span) return StepKind::span;
  for (const Row& row : step.rows) {
    for (const Insert& insert : row.sequence->inserts) {
      if (insert.start < row.start + row.count && insert.end() > row.start)
        return StepKind::inserts;
    }
  }
  return StepKind::text;
}

}  // namespace

DeviceRunner::DeviceRunner(Network network, Device device, int rows, std::size_t cache_limit)
    : network_(std::move(network)),
      device_(std::move(device)),
      sizes_(device_.info().name != "cpu", rows),
      format_{network_.layout, sizes_.limits()},
      cache_limit_(cache_limit),
      contexts_(sizes_.is_accelerated() ? contexts_on_accelerator : contexts_on_host) {}

// A ragged step is two programs, so that the sizes of its tokens and of its choices do not
// multiply.
Graph DeviceRunner::graph_of(Part part, const Dim& tokens, const Dim& rows, StepKind kind) const {
  const Dims hidden{1, 1, format_.limits.tokens, network_.width};
  const auto logits_of = [&](const Tensor& x) {
    return reshape(network_.head(x), {rows, 1, network_.vocabulary, 1});
  };
  if (part == Part::head) {
    const Tensor all = reshape(input("hidden", DType::f32, hidden), {-1, 1, network_.width});
    return Graph().output("logits", logits_of(gather(all, format_.chosen_places(rows))));
  }
  Flow flow =
      network_.body(Batch(format_, {tokens, rows, part == Part::body, kind}, network_.cache_type));
  if (part == Part::whole) return flow.output("logits", logits_of(flow.value())).graph();
  if (kind == StepKind::span) return flow.graph();
  const Tensor start = full({1}, 0, DType::i32);
  return flow
      .update(
          cache_write(flow.state("hidden", DType::f32, hidden), unsqueeze(flow.value(), 0), start))
      .graph();
}

// The pools' sizes stay named in either case, so that growing compiles nothing.
const Function& DeviceRunner::function_for(const Key& key) {
  const auto [part, tokens, rows, kind] = key;
  const bool is_fixed = sizes_.is_accelerated() || tokens == 1;
  const Key form = is_fixed ? key : Key{part, 0, 0, kind};
  auto found = functions_.find(form);
  if (found == functions_.end()) {
    const Dim named_rows = part == Part::body ? Dim("rows") : Dim("tokens");
    const Graph graph =
        is_fixed ? graph_of(part, tokens, rows, kind) : graph_of(part, "tokens", named_rows, kind);
    found = functions_.emplace(form, Function(graph, device_, network_.options)).first;
  }
  return found->second;
}

PoolMemory& DeviceRunner::memory() {
  if (memory_) return *memory_;
  const Function& single = function_for({Part::whole, 1, 1, StepKind::text});
  PoolMemory memory(device_, format_.layout, single.ports(), cache_limit_);
  single.plan(memory.sizes());  // It loads the weights, so that they do not count as free memory.
  if (chosen_) return memory_.emplace(std::move(memory));
  chosen_ = Buffer(device_, TensorType{DType::i32, {1, 1, format_.limits.choices, 1}});
  hidden_ = Buffer(device_, TensorType{DType::f32, {1, 1, format_.limits.tokens, network_.width}});
  for (Buffer& plan : plans_) plan = Buffer(device_, TensorType{DType::i32, {format_.capacity()}});
  return memory_.emplace(std::move(memory));
}

std::int64_t DeviceRunner::grow(int pool, std::int64_t pages, bool is_needed) {
  const PoolMemory& pools = memory();
  const std::int64_t size = pools.affordable(
      pool, pages, is_needed, budget_ ? std::optional(bytes_to_keep_free()) : std::nullopt);
  if (size > memory().pages(pool)) {
    latest_.wait();
    contexts_.clear();
    memory().resize(pool, size);
  }
  return memory().pages(pool);
}

const Buffer& DeviceRunner::logits_for(std::int64_t rows) {
  Buffer& buffer = logits_[rows];
  if (!buffer) buffer = Buffer(device_, TensorType{DType::f32, {rows, 1, network_.vocabulary, 1}});
  return buffer;
}

Context DeviceRunner::make_context(const Key& key) {
  const auto [part, tokens, rows, kind] = key;
  NamedSizes sizes = memory().sizes();
  sizes.insert({{"tokens", tokens}, {"rows", rows}});
  const Executable executable = function_for(key).plan(sizes);
  release_free_heap();
  if (budget_) make_room_for(key, executable.memory().scratch);
  Context context(executable);
  for (const Port& port : executable.ports()) {
    if (const Buffer* pooled = memory().find(port.name)) {
      context.bind(port.name, *pooled);
    } else if (port.name == "logits") {
      context.bind(port.name, logits_for(rows));
    } else if (port.name == "hidden" || port.name == "chosen") {
      context.bind(port.name, port.name == "hidden" ? hidden_ : chosen_);
    } else if (port.name == "plan" || port.name == "inserts") {
      context.bind(port.name, port.name == "plan" ? plans_[0] : inserts_[0]);
    } else {
      context.bind(port.name, network_.other_state(port));
    }
  }
  return context;
}

Context& DeviceRunner::context_for(const Key& key) {
  const auto make = [&] { return make_context(key); };
  try {
    return contexts_.get(key, make);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::out_of_memory) throw;
    contexts_.clear();
    return contexts_.get(key, make);
  }
}

void DeviceRunner::write_inserts(const Step& step, std::size_t turn) {
  const std::int64_t width = network_.insert_width;
  for (Buffer& buffer : std::span(inserts_).first(turn + 1)) {
    if (!buffer) buffer = Buffer(device_, TensorType{DType::f32, {format_.most_tokens(), width}});
  }
  std::vector<float> values(step.tokens * width);
  for (std::int64_t token = 0; const Row& row : step.rows) {
    row.sequence->for_each_inserted(
        row.start, row.start + row.count, [&](const Insert& insert, std::int64_t at) {
          const auto own =
              insert.features.values<float>().subspan((at - insert.start) * width, width);
          std::ranges::copy(own, values.begin() + (token + at - row.start) * width);
        });
    token += row.count;
  }
  inserts_[turn].write_first<float>(values);
}

void DeviceRunner::run(const Step& step) {
  StepShape<std::int64_t> shape{.is_ragged = !step.has_one_token_a_row(), .kind = kind_of(step)};
  if (shape.is_ragged) {
    shape.tokens = sizes_.tokens_for(step.tokens);
    // Attention passes over idle rows, but a recurrent layer moves the state of each.
    const bool is_tight = step.is_span || (format_.layout.has_states && step.rows.size() == 1);
    shape.rows = 1 + (is_tight ? 1 : std::min<std::int64_t>(shape.tokens, format_.limits.rows));
  } else {
    shape.tokens = shape.rows = sizes_.rows_for(step.tokens);
  }
  last_programs_ = {
      {shape.is_ragged ? Part::body : Part::whole, shape.tokens, shape.rows, shape.kind}};
  if (step.choices > 0) logit_rows_ = sizes_.rows_for(step.choices);
  if (step.choices > 0 && shape.is_ragged)
    last_programs_.emplace_back(Part::head, logit_rows_, logit_rows_, StepKind::text);

  format_.write(step, shape, plan_);
  const std::size_t turn = sizes_.is_accelerated() ? queued_ % 2 : 0;
  plans_[turn].write_first<std::int32_t>(plan_);
  const bool has_inserts = shape.kind != StepKind::text;
  if (has_inserts) write_inserts(step, turn);
  for (const PageCopy& copy : step.copies) latest_ = memory().copy(copy, latest_);
  for (std::size_t i = 0; i < last_programs_.size(); ++i) {
    Context& context = context_for(last_programs_[i]);
    if (sizes_.is_accelerated()) context.bind("plan", plans_[turn]);
    if (sizes_.is_accelerated() && has_inserts && i == 0) context.bind("inserts", inserts_[turn]);
    queue(context);
    events_[queued_ % 2].at(i) = latest_;
  }
  ++queued_;
  if (budget_) renew_promise();
}

void DeviceRunner::wait() {
  for (Event& event : events_[finished_++ % 2]) std::exchange(event, {}).wait();
}

void DeviceRunner::reset() {
  contexts_.clear();
  memory_.reset();
  events_ = {};
  latest_ = {};
  finished_ = queued_;
}

std::vector<KernelProfile> DeviceRunner::profile(int runs) {
  latest_.wait();
  std::vector<KernelProfile> kernels;
  for (const Key& key : last_programs_)
    std::ranges::move(context_for(key).profile(runs), std::back_inserter(kernels));
  return kernels;
}

}  // namespace warploom::generate
