#include "models/embedding/text_encoder.h"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "base/cpus.h"
#include "base/fail.h"
#include "base/parallel.h"
#include "runtime/device_state.h"

namespace warploom::embedding {
namespace {

// On the CPU, a batch's activations should stay in the caches.
constexpr std::int64_t tokens_for_thread = 256, least_host_tokens = 1024,
                       accelerator_tokens = 32768;

std::size_t threads_of(const Device& device) {
  const int wanted = device.state().options.threads;
  return wanted > 0 ? wanted : usable_cpus();
}

Graph graph_of(const TextEncoder& encoder, const TextBatcher::Head& head) {
  const PackedTexts texts;
  return Graph().output("result",
                        head(texts, encoder.encode(texts), input("skipped", DType::i32, {})));
}

CompileOptions options_of(const TextEncoder& encoder, Precision precision) {
  CompileOptions options = CompileOptions::profile("encoder", precision);
  options.half_type = encoder.half_type;
  return options;
}

}  // namespace

TextBatcher::TextBatcher(const TextEncoder& encoder, const Head& head, const Device& device,
                         const ModelOptions& options)
    : function_(graph_of(encoder, head), device, options_of(encoder, options.precision)),
      outputs_(std::ranges::find(function_.ports(), "result", &FunctionPort::name)->spec.shape[1]),
      most_tokens_(device.info().name != "cpu"
                       ? accelerator_tokens
                       : std::max<std::int64_t>(
                             least_host_tokens,
                             tokens_for_thread * static_cast<std::int64_t>(threads_of(device)))),
      most_texts_(options.batch > 0 ? options.batch : most_tokens_) {}

TextBatcher::Batch TextBatcher::next_batch(Batch sorted) const {
  const std::int64_t longest = std::ssize(sorted[0]->ids);
  std::size_t count = 1;
  for (std::int64_t tokens = longest; count < std::min(sorted.size(), most_texts_); ++count) {
    tokens += std::ssize(sorted[count]->ids);
    // Attention's operands are padded, so short texts do not join a long one without limit.
    const std::int64_t padding = static_cast<std::int64_t>(count + 1) * longest - tokens;
    if (tokens > most_tokens_ || padding > most_tokens_ / 2) break;
  }
  return sorted.first(count);
}

std::pair<NamedArrays, NamedSizes> TextBatcher::call_for(Batch batch, std::int32_t skipped) const {
  auto call = PackedTexts::pack(batch);
  call.first["skipped"] = Array({}, std::vector{skipped});
  std::erase_if(call.first, [&](const auto& given) {
    return std::ranges::count(function_.ports(), given.first, &FunctionPort::name) == 0;
  });
  return call;
}

Array TextBatcher::operator()(std::span<const TypedTokens> texts, std::int32_t skipped,
                              const Reporter& reporter) const {
  std::vector<const TypedTokens*> order;
  for (const TypedTokens& text : texts) order.push_back(&text);
  std::ranges::stable_sort(order, std::greater(),
                           [](const TypedTokens* text) { return text->ids.size(); });
  Array result(DType::f32, {std::ssize(texts), outputs_});
  const std::span<float> all = result.mutable_values<float>();
  for (Batch rest = order; !rest.empty();) {
    reporter.progress({"reading", static_cast<double>(order.size() - rest.size()),
                       static_cast<double>(order.size()), "texts"});
    const Batch batch = next_batch(rest);
    const auto [inputs, sizes] = call_for(batch, skipped);
    const Array rows = function_(inputs, sizes).at("result");
    for (std::size_t i = 0; i < batch.size(); ++i) {
      std::ranges::copy(rows.values<float>().subspan(i * outputs_, outputs_),
                        all.begin() + (batch[i] - texts.data()) * outputs_);
    }
    rest = rest.subspan(batch.size());
  }
  if (!std::ranges::all_of(all, [](float value) { return std::isfinite(value); })) {
    fail(ErrorKind::bad_data,
         "the model gave numbers that are not finite; its weights may be damaged");
  }
  return result;
}

std::vector<TypedTokens> TextBatcher::tokenize(
    std::size_t count, const std::function<TypedTokens(std::size_t)>& make) const {
  constexpr std::int64_t share = 64;
  std::vector<TypedTokens> texts(count);
  for_each_in_parallel(ceil_div(static_cast<std::int64_t>(count), share),
                       threads_of(function_.device()), [&](std::size_t job) {
                         for (std::size_t i = job * share; i < std::min(count, (job + 1) * share);
                              ++i)
                           texts[i] = make(i);
                       });
  return texts;
}

Workload TextBatcher::workload(int texts, std::int64_t tokens) const {
  const TypedTokens text{std::vector<TokenId>(tokens, 1)};
  const auto call = call_for(std::vector(texts, &text), 0);
  return {.name = "encode",
          .run = [f = function_, call] { f(call.first, call.second); },
          .profile = [f = function_,
                      call](int runs) { return f.profile(call.first, call.second, runs); },
          .tokens = texts * tokens};
}

}  // namespace warploom::embedding
