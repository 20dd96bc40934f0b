#include <algorithm>
#include <map>
#include <utility>

#include "compile/passes.h"
#include "compile/residence.h"

namespace warploom::compile {
namespace {

/// Whether it takes less time on the host than going to the device and back.
bool is_light(const Kernel& step, const Program& program) {
  const auto* region = std::get_if<RegionKernel>(&step);
  // The CPU does not guard its stores.
  return !touches_state(step, program) &&
         (region != nullptr ? std::ranges::none_of(region->expr.stores, &Store::is_guarded)
                            : std::holds_alternative<RoutineKernel>(step));
}

/// Those that the device does not run, and light ones between two whose weights are on the host.
std::vector<bool> find_host_steps(const Program& program, const Target& target) {
  std::vector<bool> on_host(program.steps.size());
  std::optional<int> latest;
  for (int step = 0; step < std::ssize(on_host); ++step) {
    const Kernel& kernel = program.steps[step];
    on_host[step] = !target.runs(kernel, program);
    if (on_host[step] && reads_host_weight(kernel, program, target)) {
      std::fill(on_host.begin() + latest.value_or(step), on_host.begin() + step, true);
      latest = step;
    } else if (latest && !is_light(kernel, program)) {
      latest.reset();
    }
  }
  return on_host;
}

class Placer {
 public:
  Placer(Program& program, const Target& target) : program_(program), target_(target) {}

  void add(Kernel step, bool on_host) {
    if (on_host) {
      for_each_view(step, [&](View& view) { view.storage = for_host(view.storage); });
    } else {
      stream_weights(step);
    }
    append(std::move(step), on_host);
  }

 private:
  struct Copy {
    StorageId storage = no_storage;
    int last_read = 0;
  };

  int step_count() const { return static_cast<int>(program_.steps.size()); }

  void append(Kernel step, bool on_host) {
    std::vector<Segment>& segments = program_.segments;
    if (segments.empty() || segments.back().on_host != on_host)
      segments.push_back({.begin = step_count(), .on_host = on_host});
    program_.steps.push_back(std::move(step));
    segments.back().end = step_count();
  }

  StorageId add_storage(Storage storage) {
    program_.storages.push_back(std::move(storage));
    return static_cast<StorageId>(program_.storages.size() - 1);
  }

  StorageId for_host(StorageId storage) {
    if (program_.storages[storage].kind != StorageKind::weight) return storage;
    const auto [copy, is_new] = host_weights_.try_emplace(storage);
    if (is_new) {
      copy->second = add_storage(program_.storages[storage]);
      program_.storages.back().on_host = true;
    }
    return copy->second;
  }

  void stream_weights(Kernel& step) {
    // A weight that is unpacked a band at a time is read by every other step.
    constexpr int most_steps_kept = 2;
    const auto* matmul = std::get_if<MatmulKernel>(&step);
    for_each_view(step, [&](View& view) {
      if (residence_of_view(view, program_, target_) != Residence::streamed) return;
      if (matmul != nullptr && &view == &matmul->rhs && matmul->choices &&
          covers_storage(view, program_)) {
        view.storage = upload(view.storage, view.layout, matmul->choices);
        return;
      }
      Copy& copy = copies_[view.storage];
      if (copy.storage == no_storage || step_count() - copy.last_read > most_steps_kept) {
        const Layout whole = Layout::dense(program_.storages[view.storage].type.shape);
        copy.storage = upload(view.storage, whole, std::nullopt);
      }
      copy.last_read = step_count();
      view.storage = copy.storage;
    });
  }

  StorageId upload(StorageId weight, const Layout& layout, const std::optional<View>& choices) {
    const Storage source = program_.storages[weight];
    const View from{for_host(weight), source.type.dtype, layout};
    const View to{add_storage({StorageKind::scratch, source.type, source.name}), from.dtype,
                  layout};
    // Choices that are themselves a weight are known to nothing but the device.
    const bool picks = choices && program_.storages[choices->storage].kind != StorageKind::weight;
    append(RoutineKernel{std::make_shared<Upload>(), {from, picks ? choices : std::nullopt}, {to}},
           true);
    return to.storage;
  }

  Program& program_;
  const Target& target_;
  std::map<StorageId, StorageId> host_weights_;
  std::map<StorageId, Copy> copies_;
};

}  // namespace

void place_steps(Program& program, const Target& target) {
  const std::vector<bool> on_host = find_host_steps(program, target);
  std::vector<Kernel> steps = std::exchange(program.steps, {});
  Placer placer(program, target);
  for (std::size_t step = 0; step < steps.size(); ++step)
    placer.add(std::move(steps[step]), on_host[step]);
  if (program.segments.empty()) program.segments.emplace_back();
}

}  // namespace warploom::compile
