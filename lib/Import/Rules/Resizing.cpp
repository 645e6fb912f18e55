// Rules for nearest, linear and cubic resizing, one dimension after another.
//
// Source positions are computed in eager's own float arithmetic (ATen/native/UpSample.h): exact
// arithmetic would pick other pixels.

#include "Arguments.h"
#include "Families.h"
#include "Formulas.h"

#include <cmath>
#include <numeric>

namespace llvmjit::importer {
namespace {

/// One resized dimension.
struct Axis {
  unsigned dim;
  Expr from, to;
  /// The user's scale factor, which takes the place of `to / from` in positions.
  std::optional<double> factor;
};

/// The `.vec` overloads have their own name for it.
const char *inputName(const Op &op) { return op.has("input") ? "input" : "self"; }

/// As `compute_output_size`. The float product is exact for a short binary fraction.
Expr scaledSize(const Op &op, const Expr &size, double factor) {
  constexpr int64_t unit = 1024;
  double units = factor * unit;
  if (units != std::floor(units))
    return int64_t(op.sizes().pin(size) * factor);
  int64_t common = std::gcd(int64_t(units), unit);
  return floorDiv(size * (int64_t(units) / common), unit / common);
}

/// Innermost first, which is the order in which eager interpolates.
std::vector<Axis> resizedAxes(const Op &op, const Val &x) {
  std::vector<Axis> axes;
  for (unsigned dim = x.rank() - 1; dim >= 2; --dim) {
    Axis axis{dim, x.size(dim), 0, std::nullopt};
    std::string scale = x.rank() == 3 ? "scales" : std::string("scales_") + "whd"[axes.size()];
    if (op.has("scale_factors"))
      axis.factor = op.reals("scale_factors")[dim - 2];
    else if (op.has(scale) && op.real(scale) > 0)
      axis.factor = op.real(scale);
    axis.to = op.sizes().asSize(op.has("output_size") ? op.integers("output_size")[dim - 2]
                                                      : scaledSize(op, axis.from, *axis.factor));
    axes.push_back(axis);
  }
  return axes;
}

Rule resizeRule(Val (*resize)(const Op &, const Val &, const Axis &)) {
  return [=](Op &op) {
    Val x = op.tensor(inputName(op));
    for (const Axis &axis : resizedAxes(op, x))
      x = resize(op, x, axis);
    return x;
  };
}

/// `x` at `position` along the axis. An `i0` in it is the matching element of the vector `indices`.
Val sample(const Val &x, const Axis &axis, const Expr &position, const Val &indices = {}) {
  Exprs sizes = x.sizes(), map = identityMap(x.rank());
  sizes[axis.dim] = axis.to;
  map[axis.dim] = position;
  if (!indices)
    return x.reindex(sizes, map);
  return x.reindex(sizes, map, {appendUnitDims(indices, x.rank() - 1 - axis.dim)});
}

/// `x` at the float `positions`, truncated and clamped to the input.
Val sampleClamped(const Val &x, const Axis &axis, const Val &positions) {
  Val last = x.emitter().integer(axis.from - 1);
  return sample(x, axis, Expr::index(0), atMost(atLeast(positions.to(DType::I64), 0), last));
}

Val outputPositions(const Op &op, const Axis &axis, DType type) {
  return op.emitter.index({axis.to}, Expr::dim(0)).to(type);
}

/// As `compute_scales_value`: input pixels per output pixel.
Val stepOf(const Op &op, const Axis &axis, DType type) {
  if (axis.factor)
    return op.emitter.constant(1 / *axis.factor, type);
  return op.emitter.integer(axis.from, type) / op.emitter.integer(axis.to, type);
}

/// As `area_pixel_compute_source_index`, which eager's compiler contracts into an fma.
Val centrePositions(const Op &op, const Axis &axis, DType type) {
  return fma(stepOf(op, axis, type), outputPositions(op, axis, type) + 0.5, -0.5);
}

//===-- Nearest -------------------------------------------------------------------------------===//

/// How often each pixel is repeated, if the float arithmetic comes to just that.
std::optional<int64_t> repetitions(const Op &op, const Axis &axis) {
  int64_t count = op.sizes().hint(axis.to) / op.sizes().hint(axis.from);
  // With a step that was rounded down, the first copy of a pixel can fall short of it.
  if (count && axis.to == axis.from * count && axis.factor.value_or(count) == count &&
      double(1.0F / count) * count >= 1)
    return count;
  return std::nullopt;
}

/// As `_use_vectorized_kernel_cond_2d` and `_3d`. A 0-d boolean, so that sizes need no guard.
Val usesChannelsLastKernel(const Op &op) {
  Val x = op.tensor(inputName(op));
  Dims order = dimRange(1, x.rank());
  order[0] = 0;
  order.push_back(1);
  Exprs dense = denseStrides(x.sizes(), order);
  bool isChannelsLast = x.rank() > 3;
  for (unsigned dim : order)
    isChannelsLast &=
        x.size(dim) == 1 || op.sizes().hint(op.strides(inputName(op))[dim] - dense[dim]) == 0;
  Val uses = op.emitter.integer(isChannelsLast ? x.size(1) : 0) > 3;
  if (x.rank() != 4)
    return uses;
  std::vector<Axis> axes = resizedAxes(op, x);
  return uses | (op.emitter.integer(axes[0].to + axes[1].to) <= 128);
}

/// Eager's two kernels round positions differently, and so pick different pixels.
template <bool exact> Val nearest(const Op &op, const Val &x, const Axis &axis) {
  if (std::optional<int64_t> count = repetitions(op, axis))
    return sample(x, axis, floorDiv(Expr::dim(axis.dim), *count));

  // `HelperInterpNearest` and `HelperInterpNearestExact`
  DType type = x.dtype() == DType::F64 ? DType::F64 : DType::F32;
  Val general = exact ? centrePositions(op, axis, type) + 0.5
                      : outputPositions(op, axis, type) * stepOf(op, axis, type);

  // `nearest_idx`, which ignores the scale factor for two sizes, and `nearest_exact_idx`
  Val step = stepOf(op, axis, DType::F32);
  if (axis.factor && !exact)
    for (int64_t count : {1, 2})
      step = where(op.emitter.integer(axis.to - axis.from * count) == 0, 1.0 / count, step);
  Val channelsLast = (outputPositions(op, axis, DType::F32) + (exact ? 0.5 : 0)) * step;

  return sampleClamped(x, axis,
                       where(usesChannelsLastKernel(op), channelsLast, general.to(DType::F32)));
}

//===-- Linear and cubic ----------------------------------------------------------------------===//

Val sourcePositions(const Op &op, const Axis &axis, DType type) {
  require(isFloat(type), "bytes are interpolated in fixed point");
  if (!op.flag("align_corners"))
    return centrePositions(op, axis, type);
  Val positions = outputPositions(op, axis, type);
  if (axis.to == 1)
    return positions;
  return positions * stepOf(op, {axis.dim, axis.from - 1, axis.to - 1, std::nullopt}, type);
}

/// As `guard_index_and_lambda`: the pixel before each position, and the distance from it.
std::pair<Val, Val> splitPositions(const Axis &axis, const Val &positions) {
  Val last = positions.emitter().integer(axis.from - 1, positions.dtype());
  Val pixel = atMost(floor(positions), last);
  return {pixel, atMost(positions - pixel, 1)};
}

/// The sum of the pixels from `first` on, each times its vector of weights.
Val weightedSum(const Val &x, const Axis &axis, const Val &first, const std::vector<Val> &weights) {
  Val sum;
  for (size_t tap = 0; tap < weights.size(); ++tap) {
    Val pixels = sampleClamped(x, axis, first + tap);
    Val weight = appendUnitDims(weights[tap], x.rank() - 1 - axis.dim);
    sum = sum ? fma(pixels, weight, sum) : pixels * weight;
  }
  return sum;
}

Val linear(const Op &op, const Val &input, const Axis &axis) {
  Val x = widen(input), positions = sourcePositions(op, axis, x.dtype());
  // `compute_source_index_and_lambda` then weights each pixel by 1 and by 0, so inf becomes NaN.
  if (op.sizes().holds(eq(axis.to, axis.from)))
    return fma(x, 0, x);
  auto [pixel, distance] = splitPositions(axis, atLeast(positions, 0));
  return weightedSum(x, axis, pixel, {1 - distance, distance});
}

Val cubic(const Op &op, const Val &input, const Axis &axis) {
  // Keys' convolution kernel, within one pixel and between one and two pixels away.
  constexpr double a = -0.75;
  auto inner = [](const Val &t) { return fma(fma(t, a + 2, -(a + 3)) * t, t, 1); };
  auto outer = [](const Val &t) { return fma(fma(fma(t, a, -5 * a), t, 8 * a), t, -4 * a); };
  Val x = widen(input);
  auto [pixel, t] = splitPositions(axis, sourcePositions(op, axis, x.dtype()));
  return weightedSum(x, axis, pixel - 1, {outer(t + 1), inner(t), inner(1 - t), outer(2 - t)});
}

} // namespace

void addResizingRules(RuleTable &rules) {
  for (std::string suffix : {"1d", "2d", "3d"}) {
    rules["upsample_nearest" + suffix] = resizeRule(nearest</*exact=*/false>);
    rules["_upsample_nearest_exact" + suffix] = resizeRule(nearest</*exact=*/true>);
  }
  for (const char *name : {"upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"})
    rules[name] = resizeRule(linear);
  rules["upsample_bicubic2d"] = resizeRule(cubic);
}

} // namespace llvmjit::importer
