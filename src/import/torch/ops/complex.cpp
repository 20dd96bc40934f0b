// A complex tensor is a real one with a last axis of two parts.

#include <algorithm>
#include <cmath>

#include "import/torch/operators.h"
#include "ops/complex_stft.h"

namespace warploom::torch {
namespace {

Complex complex_of(const Call& c, Key key) {
  const Value& x = c[key];
  const DType dtype = working_type(c.dtype());
  if (!x.is_complex) return Complex(x.as(dtype));
  return x.tensor ? as_complex(x.as(dtype)) : Complex(x.items[0].as(dtype), x.items[1].as(dtype));
}

Tensor part_of(const Tensor& pairs, std::int64_t part) {
  return squeeze(slice(pairs, -1, part, part + 1), -1);
}

/// One part of a tensor, or of each in a list.
Value part_of(const Value& x, std::int64_t part) {
  if (x.is_complex) return x.tensor ? Value(part_of(x.tensor, part)) : x.items[part];
  if (x.kind == Value::Kind::real && part == 1) return Value::of_real(0);
  if (x.tensor && part == 1) return full(x.tensor.dims(), 0, x.dtype());
  Value same = x;
  for (Value& item : same.items) item = part_of(item, part);
  return same;
}

int rank_of(const Value& x) {
  return static_cast<int>(x.as(x.dtype()).rank() - (x.is_complex ? 1 : 0));
}

Tensor sum_of(const Call& c, double sign) {
  const Complex term = complex_of(c, 1) * sign;
  return as_real(complex_of(c, 0) + (c.has("alpha") ? term * complex_of(c, "alpha") : term));
}

// ---- Fourier transforms ----

struct Transform {
  std::vector<int> axes;
  Dims lengths;      ///< Of the signal, along each.
  int division = 0;  ///< As in PyTorch: 0 for none, 1 by the root of the count, and 2 by the count.
};

/// From the arguments of any of torch.fft's functions, or of the three that they call.
Transform transform_of(const Call& c, bool is_inverse, bool gives_real) {
  const std::string& name = c.node().target;
  const int rank = rank_of(c[0]);
  Dims lengths = c.sizes(c.has("n") ? "n" : "s");
  Shape axes = c.sizes("dim").numbers();
  const std::int64_t count = name.ends_with('2')    ? 2
                             : !name.ends_with('n') ? 1
                             : lengths.empty()      ? rank
                                                    : std::ssize(lengths);
  for (std::int64_t axis = -count; axis < 0 && !c.has("dim"); ++axis) axes.push_back(axis);
  require(!axes.empty() && (lengths.empty() || lengths.size() == axes.size()),
          "needs a length for each axis");
  lengths.resize(axes.size(), -1);
  if (c.has("last_dim_size")) lengths.back() = c.size("last_dim_size");
  Transform transform;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    require(axes[i] >= -rank && axes[i] < rank, "there is no axis {}", axes[i]);
    const Dim size =
        c.self().dim(transform.axes.emplace_back(axes[i] < 0 ? axes[i] + rank : axes[i]));
    const Dim own = gives_real && i + 1 == axes.size() ? 2 * (size - 1) : size;
    transform.lengths.push_back(always_equal(lengths[i], -1) ? own : lengths[i]);
  }
  const std::string norm = c.text("norm", "backward");
  const int usual = norm == "ortho" ? 1 : (norm == "backward") == is_inverse ? 2 : 0;
  transform.division = static_cast<int>(c.integer("normalization", usual));
  return transform;
}

Tensor fitted(const Tensor& x, int axis, const Dim& size) {
  const Dim kept = min(x.dim(axis), size);
  return pad(slice(x, axis, 0, kept), axis, 0, size - kept);
}

Tensor transformed(const Call& c, bool is_inverse, bool is_halved) {
  const auto [axes, lengths, division] = transform_of(c, is_inverse, is_inverse && is_halved);
  Tensor x = as_real(complex_of(c, 0));
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const bool has_half = is_inverse && is_halved && i + 1 == axes.size();
    x = fitted(x, axes[i], has_half ? lengths[i] / 2 + 1 : lengths[i]);
  }
  const Complex z = as_complex(x);
  const Tensor y = is_halved
                       ? is_inverse ? irfftn(z, lengths.back(), axes) : as_real(rfftn(z.real, axes))
                       : as_real((is_inverse ? ifftn : fftn)(z, axes));
  // The library's inverses have divided by the count already.
  const int halves = (is_inverse ? 2 : 0) - division;
  return halves == 0 ? y : y * pow(scalar(product(lengths), y.dtype()), halves / 2.0);
}

template <typename Change>
Complex each_part(const Complex& z, const Change& change) {
  return Complex(change(z.real), change(z.imag));
}

/// The window of an STFT, centred in n_fft samples.
Complex stft_window(const Call& c) {
  const Dim size = c.size("n_fft"), length = c.size("win_length", size);
  const Dim before = (size - length) / 2;
  return each_part(c.has("window") ? complex_of(c, "window") : Complex(full({length}, 1)),
                   [&](const Tensor& x) { return pad(x, 0, before, size - length - before); });
}

double root_of_size(const Call& c) { return c.flag("normalized") ? std::sqrt(c.real("n_fft")) : 1; }

Tensor centred(const Call& c, const Tensor& x) {
  if (!c.flag("center", c.node().target == "stft.center")) return x;
  const Dim half = c.size("n_fft") / 2;
  const std::string mode = c.text("pad_mode", "reflect");
  if (mode == "constant") return pad(x, -1, half, half);
  return pad(x, -1, half, half,
             mode == "reflect"    ? PadMode::reflect
             : mode == "circular" ? PadMode::wrap
                                  : PadMode::edge);
}

Tensor short_time(const Call& c) {
  if (c.flag("align_to_window")) refuse("align_to_window");
  const Complex x =
      each_part(complex_of(c, 0), [&](const Tensor& part) { return centred(c, part); });
  const std::int64_t hop = c.integer("hop_length", c.integer("n_fft") / 4);
  const Tensor bins =
      c[0].is_complex || c["window"].is_complex
          ? as_real(ops::complex_stft(x, stft_window(c), hop))
          : stft(x.real, stft_window(c).real, hop, {.one_sided = c.flag("onesided", true)});
  return swap_axes(bins, -2, -3) / root_of_size(c);
}

Tensor inverse_short_time(const Call& c) {
  const std::int64_t size = c.integer("n_fft"), trim = c.flag("center", true) ? size / 2 : 0;
  const std::int64_t hop = c.integer("hop_length", size / 4);
  const Tensor bins = swap_axes(c.self(), -2, -3) * root_of_size(c);
  const auto cropped = [&](const Tensor& x) {
    return fitted(slice(x, -1, trim, x.dim(-1)), x.rank() - 1,
                  c.size("length", x.dim(-1) - 2 * trim));
  };
  if (c.flag("return_complex"))
    return as_real(each_part(ops::complex_istft(as_complex(bins), stft_window(c), hop), cropped));
  return cropped(istft(slice(bins, -2, 0, size / 2 + 1), stft_window(c).real, hop));
}

}  // namespace

Operators complex_operators() {
  using enum Sharing;
  return {
      {"view_as_real view_as_complex", [](const Call& c) { return c.self(); }, view},
      {"real", [](const Call& c) { return part_of(c.self(), 0); }, view},
      {"imag", [](const Call& c) { return part_of(c.self(), 1); }, view},
      {"complex", [](const Call& c) { return as_real(Complex(c.operand(0), c.operand(1))); }},
      {"polar", [](const Call& c) { return as_real(polar(c.operand(0), c.operand(1))); }},
      {"conj _conj conj_physical", [](const Call& c) { return as_real(conj(complex_of(c, 0))); }},
      {"abs", [](const Call& c) { return abs(complex_of(c, 0)); }},
      {"angle", [](const Call& c) { return angle(complex_of(c, 0)); }},
      {"exp", [](const Call& c) { return as_real(exp(complex_of(c, 0))); }},
      {"add.Tensor", [](const Call& c) { return sum_of(c, 1); }},
      {"sub.Tensor", [](const Call& c) { return sum_of(c, -1); }},
      {"mul.Tensor", [](const Call& c) { return as_real(complex_of(c, 0) * complex_of(c, 1)); }},
      {"div.Tensor", [](const Call& c) { return as_real(complex_of(c, 0) / complex_of(c, 1)); }},
      {"fft_fft fft_fft2 fft_fftn", [](const Call& c) { return transformed(c, false, false); }},
      {"fft_ifft fft_ifft2 fft_ifftn", [](const Call& c) { return transformed(c, true, false); }},
      {"fft_rfft fft_rfft2 fft_rfftn", [](const Call& c) { return transformed(c, false, true); }},
      {"fft_irfft fft_irfft2 fft_irfftn _fft_c2r",
       [](const Call& c) { return transformed(c, true, true); }},
      {"_fft_r2c", [](const Call& c) { return transformed(c, false, c.flag("onesided")); }},
      {"_fft_c2c", [](const Call& c) { return transformed(c, !c.flag("forward"), false); }},
      {"stft stft.center", short_time},
      {"istft", inverse_short_time},
  };
}

std::string_view targets_by_parts() {
  return "alias detach lift_fresh lift_fresh_copy resolve_conj clone copy contiguous _to_copy "
         "to.dtype "
         "to.dtype_layout to.device type_as view _unsafe_view reshape flatten.using_ints "
         "unflatten.int squeeze "
         "squeeze.dim squeeze.dims unsqueeze expand permute transpose.int slice.Tensor select.int "
         "split.Tensor split_with_sizes chunk unbind.int cat stack flip roll repeat index.Tensor "
         "index_select slice_scatter select_scatter zeros zeros_like neg sum.dim_IntList mean.dim "
         "fft_fftshift fft_ifftshift sym_size.int sym_numel _assert_tensor_metadata";
}

Values run_by_parts(const Operator& op, const Call& call) {
  const auto run = [&](std::int64_t part) {
    Call half = call;
    const bool has_indices = call.node().target.starts_with("index");
    for (Value& argument : half.arguments) {
      argument = part_of(argument, part);
      if (has_indices) break;
    }
    return op.run(half);
  };
  Values results = run(0);
  const Values imaginary = run(1);
  for (std::size_t i = 0; i < std::min(results.size(), call.result_count()); ++i) {
    if (!results[i].tensor) continue;
    if (call.result(i).is_complex) {
      results[i] = stack({results[i].tensor, imaginary[i].tensor}, -1);
    } else if (call.result(i).dtype == DType::boolean) {
      results[i] = logical_or(results[i].as(DType::boolean), imaginary[i].as(DType::boolean));
    }
  }
  return results;
}

}  // namespace warploom::torch
