#include "backends/cpu/simd/fourier_loops.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/fourier_loops.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace warploom::cpu::HWY_NAMESPACE {
namespace {

/// A vector of complex numbers.
template <typename D>
struct Z {
  using Real = hn::TFromD<D>;

  HWY_INLINE Z operator+(Z b) const { return {re + b.re, im + b.im}; }
  HWY_INLINE Z operator-(Z b) const { return {re - b.re, im - b.im}; }
  HWY_INLINE Z conjugate() const { return {re, hn::Neg(im)}; }
  HWY_INLINE Z times_minus_i() const { return {im, hn::Neg(re)}; }

  HWY_INLINE Z operator*(double factor) const {
    const auto f = hn::Set(D(), static_cast<Real>(factor));
    return {re * f, im * f};
  }

  HWY_INLINE Z operator*(std::complex<Real> w) const {
    const auto c = hn::Set(D(), w.real()), s = hn::Set(D(), w.imag());
    return {hn::NegMulAdd(im, s, re * c), hn::MulAdd(re, s, im * c)};
  }

  hn::Vec<D> re, im;
};

/// Element i of row r is at i * rows + r of each part.
template <typename Real>
struct Planes {
  template <typename D>
  HWY_INLINE Z<D> get(D d, std::int64_t at) const {
    return {hn::LoadU(d, re + at), hn::LoadU(d, im + at)};
  }

  template <typename D>
  HWY_INLINE void put(std::int64_t at, Z<D> z) const {
    hn::StoreU(z.re, D(), re + at);
    hn::StoreU(z.im, D(), im + at);
  }

  Real *re, *im;
};

/// Calls `work(d, i, lane)` for each i below `count`, and for vectors that cover `width` lanes.
template <typename Real, typename Work>
HWY_INLINE void for_each_vector(std::int64_t count, std::int64_t width, const Work& work) {
  const auto cover = [&](auto d) HWY_ATTR {
    const auto step = static_cast<std::int64_t>(hn::MaxLanes(d));
    if (width % step != 0) return false;
    for (std::int64_t i = 0; i < count; ++i) {
      for (std::int64_t lane = 0; lane < width; lane += step) work(d, i, lane);
    }
    return true;
  };
  if (!cover(hn::ScalableTag<Real>()) && !cover(hn::Full128<Real>())) {
    cover(hn::CappedTag<Real, 1>());
  }
}

template <int Radix, typename D>
HWY_INLINE void butterfly(Z<D> (&x)[Radix]) {
  const Z<D> first = x[0];
  if constexpr (Radix == 2) {
    x[0] = first + x[1];
    x[1] = first - x[1];
  } else if constexpr (Radix == 3) {
    const Z<D> sum = x[1] + x[2], middle = first - sum * 0.5;
    const Z<D> side = (x[1] - x[2]).times_minus_i() * 0.8660254037844386;
    x[0] = first + sum;
    x[1] = middle + side;
    x[2] = middle - side;
  } else if constexpr (Radix == 4) {
    const Z<D> even = first + x[2], odd = x[1] + x[3];
    const Z<D> middle = first - x[2], side = (x[1] - x[3]).times_minus_i();
    x[0] = even + odd;
    x[1] = middle + side;
    x[2] = even - odd;
    x[3] = middle - side;
  } else {
    // Of one and two fifths of a turn. Their cosines lie either side of -1/4.
    constexpr double cosine_gap = 0.5590169943749475;
    constexpr double sin1 = 0.9510565162951535, sin2 = 0.5877852522924731;
    const Z<D> outer = x[1] + x[4], inner = x[2] + x[3];
    const Z<D> wide = (x[1] - x[4]).times_minus_i(), narrow = (x[2] - x[3]).times_minus_i();
    const Z<D> rest = outer + inner, centre = first - rest * 0.25,
               gap = (outer - inner) * cosine_gap;
    const Z<D> middle1 = centre + gap, side1 = wide * sin1 + narrow * sin2;
    const Z<D> middle2 = centre - gap, side2 = wide * sin2 - narrow * sin1;
    x[0] = first + rest;
    x[1] = middle1 + side1;
    x[2] = middle2 + side2;
    x[3] = middle2 - side2;
    x[4] = middle1 - side1;
  }
}

/// `width` transforms lie side by side. Each becomes `Radix` shorter ones.
template <int Radix, typename Real>
HWY_FLATTEN void run_pass(const std::vector<std::complex<Real>>& table, std::int64_t width,
                          Planes<Real> from, Planes<Real> to) {
  const std::int64_t count = std::ssize(table) / (Radix - 1);
  const std::complex<Real>* twiddles = table.data();
  for_each_vector<Real>(count, width, [=](auto d, std::int64_t i, std::int64_t lane) HWY_ATTR {
    Z<decltype(d)> x[Radix];
    WARPLOOM_UNROLL
    for (int j = 0; j < Radix; ++j) x[j] = from.get(d, (i + j * count) * width + lane);
    butterfly(x);
    to.put(Radix * i * width + lane, x[0]);
    WARPLOOM_UNROLL
    for (int j = 1; j < Radix; ++j) {
      to.put((Radix * i + j) * width + lane, x[j] * twiddles[(Radix - 1) * i + j - 1]);
    }
  });
}

/// Leaves its result in `data`, which it may exchange with `spare`.
template <typename Real>
void run_passes(const FourierPlan<Real>& plan, std::int64_t width, Planes<Real>& data,
                Planes<Real>& spare) {
  for (const auto& [radix, twiddles] : plan.passes) {
    switch (radix) {
      case 2: run_pass<2>(twiddles, width, data, spare); break;
      case 3: run_pass<3>(twiddles, width, data, spare); break;
      case 4: run_pass<4>(twiddles, width, data, spare); break;
      default: run_pass<5>(twiddles, width, data, spare);
    }
    std::swap(data, spare);
    width *= radix;
  }
}

/// Conjugates the products, so that the same passes then transform back.
template <bool ConjugatesFirst, bool ConjugatesLast, typename Real>
HWY_FLATTEN void multiply(const std::vector<std::complex<Real>>& table, std::int64_t rows,
                          Planes<Real> data) {
  const std::complex<Real>* factors = table.data();
  const auto each = [=](auto d, std::int64_t i, std::int64_t lane) HWY_ATTR {
    const auto x = data.get(d, i * rows + lane);
    const auto y = (ConjugatesFirst ? x.conjugate() : x) * factors[i];
    data.put(i * rows + lane, ConjugatesLast ? y.conjugate() : y);
  };
  for_each_vector<Real>(std::ssize(table), rows, each);
}

template <typename Real>
void convolve_with_chirp(const FourierPlan<Real>& plan, std::int64_t rows, Planes<Real>& data,
                         Planes<Real>& spare) {
  multiply<false, false>(plan.chirp, rows, data);
  for (Real* part : {data.re, data.im}) {
    std::fill(part + plan.points * rows, part + plan.padded * rows, Real{0});
  }
  run_passes(plan, rows, data, spare);
  multiply<false, true>(plan.response, rows, data);
  run_passes(plan, rows, data, spare);
  multiply<true, false>(plan.chirp, rows, data);
}

/// Even and odd samples passed as the two parts of half as many, and symmetry tells them apart.
template <typename Real>
HWY_FLATTEN void separate_samples(const FourierPlan<Real>& plan, std::int64_t rows,
                                  Planes<Real> from, Planes<Real> to) {
  const std::int64_t half = plan.points;
  const std::complex<Real>* turns = plan.odd_turns.data();
  for (Real* part : {from.re, from.im}) std::copy_n(part, rows, part + half * rows);
  for_each_vector<Real>(half + 1, rows, [=](auto d, std::int64_t k, std::int64_t lane) HWY_ATTR {
    const auto bin = from.get(d, k * rows + lane);
    const auto mirror = from.get(d, (half - k) * rows + lane).conjugate();
    to.put(k * rows + lane, (bin + mirror) * 0.5 + (bin - mirror) * turns[k]);
  });
}

/// Copies `count` complex numbers of each row from pairs to planes, or back.
template <bool ToPlanes, typename Pair, typename Real>
HWY_FLATTEN void exchange(Pair* pairs, std::int64_t rows, std::int64_t count, Planes<Real> planes) {
  std::int64_t done = 0;
  if constexpr (std::is_same_v<Real, float>) {
    done = rows % 4 == 0 ? count / 2 * 2 : 0;
    for (std::int64_t row = 0; row < rows; row += 4) {
      for (std::int64_t i = 0; i < done; i += 2) {
        const auto pair = [&](int j) { return pairs + 2 * ((row + j) * count + i); };
        const auto plane = [&](int j) {
          return (j % 2 == 0 ? planes.re : planes.im) + (i + j / 2) * rows + row;
        };
        Quad block[4];
        WARPLOOM_UNROLL
        for (int j = 0; j < 4; ++j) block[j] = load(quads, ToPlanes ? pair(j) : plane(j));
        transpose(block);
        WARPLOOM_UNROLL
        for (int j = 0; j < 4; ++j) {
          if constexpr (ToPlanes) store(quads, block[j], plane(j));
          if constexpr (!ToPlanes) store(quads, block[j], pair(j));
        }
      }
    }
  }
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::int64_t i = done; i < count; ++i) {
      Pair* pair = pairs + 2 * (row * count + i);
      Real &re = planes.re[i * rows + row], &im = planes.im[i * rows + row];
      if constexpr (ToPlanes) std::tie(re, im) = std::pair(pair[0], pair[1]);
      if constexpr (!ToPlanes) std::tie(pair[0], pair[1]) = std::pair(re, im);
    }
  }
}

template <typename Real>
void transform(const FourierPlan<Real>& plan, std::int64_t rows, const Real* in, Real* out,
               Real* scratch) {
  const std::int64_t size = plan.scratch_count(rows) / 4, n = plan.points;
  Planes<Real> data{scratch, scratch + size}, spare{scratch + 2 * size, scratch + 3 * size};
  if (plan.is_real && plan.odd_turns.empty()) {
    for (std::int64_t i = 0; i < n; ++i) {
      for (std::int64_t row = 0; row < rows; ++row) data.re[i * rows + row] = in[row * n + i];
    }
    std::fill_n(data.im, n * rows, Real{0});
  } else {
    exchange<true>(in, rows, n, data);
  }
  (plan.chirp.empty() ? run_passes<Real> : convolve_with_chirp<Real>)(plan, rows, data, spare);
  if (!plan.odd_turns.empty()) separate_samples(plan, rows, data, spare);
  exchange<false>(out, rows, plan.bins(), plan.odd_turns.empty() ? data : spare);
}

const FourierLoops* loops() {
  static constexpr FourierLoops table{lanes * sizeof(float), transform<float>, transform<double>};
  return &table;
}

}  // namespace
}  // namespace warploom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace warploom::cpu {

const FourierLoops* fourier_loops(std::int64_t target) {
  return WARPLOOM_CALL_FOR_TARGET(target, loops);
}

}  // namespace warploom::cpu
#endif
