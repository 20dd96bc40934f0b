#include "models/flux2/tiled_vae.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace warploom::flux2 {
namespace {

/// In tokens. Smaller tiles would be mostly margin.
constexpr std::int64_t smallest_tile = 4;

Tensor to_planes(const Tensor& map) { return unsqueeze(transpose(map, {2, 0, 1}), 0); }

Graph with_probe(const Tensor& result) {
  return Graph().output("output", result).output("probe", sum(result, {1, 2}));
}

/// For each token of `x`, the means of the groups and then their variances.
Tensor local_moments(const Tensor& x, Grid tokens, std::int64_t groups) {
  const std::int64_t side = x.size(2) / tokens.rows;
  const Tensor cells =
      reshape(transpose(x, {0, 2, 3, 1}), {tokens.rows, side, tokens.columns, side, groups, -1});
  const Tensor values =
      reshape(transpose(cells, {0, 2, 4, 1, 3, 5}), {tokens.rows, tokens.columns, groups, -1});
  const Tensor centre = mean(values, {3}, true), deviation = values - centre;
  return concat(
      {reshape(centre, {tokens.rows, tokens.columns, groups}), mean(deviation * deviation, {3})},
      2);
}

/// Those of the whole image, [2, groups, 1].
Array pooled_moments(const Array& local) {
  const std::int64_t groups = local.shape()[2] / 2, cells = local.size() / (2 * groups);
  const std::span<const float> values = local.values<float>();
  std::vector<float> moments(2 * groups);
  for (std::int64_t group = 0; group < groups; ++group) {
    double centre = 0, variance = 0;
    for (std::int64_t cell = 0; cell < cells; ++cell) centre += values[2 * groups * cell + group];
    centre /= static_cast<double>(cells);
    for (std::int64_t cell = 0; cell < cells; ++cell) {
      const std::int64_t at = 2 * groups * cell + group;
      variance += values[at + groups] + (values[at] - centre) * (values[at] - centre);
    }
    moments[group] = static_cast<float>(centre);
    moments[groups + group] = static_cast<float>(variance / static_cast<double>(cells));
  }
  return {{2, groups, 1}, moments};
}

Tensor normalise_with(const Tensor& moments, const GroupNorm& norm, const Tensor& x) {
  const Shape planes{x.size(1), 1, 1};
  const auto of_channels = [&](std::int64_t row) {
    return reshape(
        expand(slice(moments, 0, row, row + 1), {1, norm.groups, x.size(1) / norm.groups}), planes);
  };
  return (x - of_channels(0)) / sqrt(of_channels(1) + norm.epsilon) * reshape(norm.gain, planes) +
         reshape(norm.bias, planes);
}

}  // namespace

TiledVae::TiledVae(Coder coder, Grid tokens, std::size_t budget, const Need& need_of)
    : coder_(std::move(coder)), tokens_(tokens) {
  // One token shows the size of each map, and which norms each block has.
  std::vector<std::vector<std::string>> norms;
  const VaeContext listing{[&](const std::string& name, const GroupNorm& norm, const Tensor& x) {
    if (std::ranges::count(norms.back(), name) == 0) norms.back().push_back(name);
    return norm(x);
  }};
  Tensor x = coder_.enter(coder_.input_for(1, 1));
  for (const VaeBlock& block : coder_.blocks) {
    maps_.push_back({x.size(2), x.size(1)});
    norms.emplace_back();
    x = block.apply(x, listing);
  }
  maps_.push_back({x.size(2), x.size(1)});

  Pass pass;
  const std::size_t count = coder_.blocks.size();
  for (pass.end = 1; pass.end <= count; ++pass.end) {
    for (const std::string& name : norms[pass.end - 1]) {
      pass.measured = name;
      add_pass(pass, budget, need_of);
      pass.norms.push_back(name);
    }
    pass.measured.clear();
    const bool is_needed = pass.end == count || coder_.blocks[pass.end].is_global ||
                           coder_.blocks[pass.end - 1].is_global;
    if (is_needed || bytes_before(pass.first) + bytes_before(pass.end) <= budget / 2) {
      add_pass(pass, budget, need_of);
      pass.first = pass.end;
      pass.norms.clear();
    }
  }
}

std::size_t TiledVae::bytes_before(std::size_t block) const {
  const Map& map = maps_[block];
  return tokens_.area() * map.side * map.side * map.channels * sizeof(float);
}

void TiledVae::add_pass(Pass pass, std::size_t budget, const Need& need_of) {
  double reach = 0;
  for (std::size_t i = pass.first; i < pass.end; ++i) {
    reach += coder_.blocks[i].reach / static_cast<double>(maps_[i].side);
  }
  const std::size_t kept =
      bytes_before(pass.first) + (pass.measured.empty() ? bytes_before(pass.end) : 0);
  std::size_t need = 0;
  for (std::int64_t side = std::max(tokens_.rows, tokens_.columns);;
       side = std::max(smallest_tile, side * 2 / 3)) {
    pass.tiling = Tiling(tokens_, side, static_cast<std::int64_t>(std::ceil(reach)));
    need = kept + need_of(graph_of(pass));
    if (need <= budget || side <= smallest_tile) break;
  }
  need_ = std::max(need_, need);
  passes_.push_back(std::move(pass));
}

Graph TiledVae::graph_of(const Pass& pass) const {
  const Grid window = pass.tiling.window();
  const auto map_input = [&](const char* name, Grid tokens) {
    const Map& map = maps_[pass.first];
    return to_planes(
        input(name, DType::f32, {tokens.rows * map.side, tokens.columns * map.side, map.channels}));
  };
  Tensor moments;
  std::map<std::string, Tensor> known;
  VaeContext context{[&](const std::string& name, const GroupNorm& norm, const Tensor& x) {
    if (name == pass.measured && !moments) moments = local_moments(x, window, norm.groups);
    if (moments) return x;  // What follows is not used.
    if (!known.contains(name)) known[name] = input(name, DType::f32, {2, norm.groups, 1});
    return normalise_with(known[name], norm, x);
  }};
  if (coder_.blocks[pass.first].is_global) context.whole = map_input("whole", tokens_);

  Tensor x = pass.first == 0 ? coder_.enter(coder_.input_for(window.rows, window.columns))
                             : map_input("input", window);
  for (std::size_t i = pass.first; i < pass.end; ++i) x = coder_.blocks[i].apply(x, context);
  if (moments) return with_probe(moments);
  if (pass.end == coder_.blocks.size()) return coder_.leave(x);
  return with_probe(reshape(transpose(x, {0, 2, 3, 1}), {x.size(2), x.size(3), -1}));
}

Array TiledVae::run(Array input, const Load& load, const std::function<void(Context&)>& check,
                    Progress progress, const Reporter& reporter) const {
  for (const Pass& pass : passes_) progress.total += static_cast<double>(pass.tiling.count());
  std::map<std::string, Array> moments;
  for (const Pass& pass : passes_) {
    Context& context = load(graph_of(pass));
    for (const std::string& name : pass.norms) context.set(name, moments.at(name));
    if (coder_.blocks[pass.first].is_global && pass.measured.empty()) context.set("whole", input);
    Array result = pass.tiling.map(input, [&](const Array& window) {
      reporter.progress(progress);
      ++progress.done;
      context.set("input", window);
      check(context);
      return context.read("output");
    });
    if (pass.measured.empty()) {
      input = std::move(result);
    } else {
      moments[pass.measured] = pooled_moments(result);
    }
  }
  return input;
}

}  // namespace warploom::flux2
