// Rules for max and average pooling over the last one to three dimensions.
//
// The input is reindexed so that each window's taps lie along extra dimensions, which are reduced.
// A gradient is found the other way round: each element sums over the windows that it lies in.

#include "Arguments.h"
#include "Families.h"
#include "Formulas.h"

namespace llvmjit::importer {
namespace {

/// The windows along one dimension. In its expressions `d0` is the window and `d1` the tap.
struct Axis {
  Expr windows, taps;
  Expr position; ///< Outside the input for a tap that does not count.
  Expr divisor;  ///< This dimension's share of what an average divides by.
  /// If the windows slide evenly: where the first starts, the step, and the length of each.
  Expr start = 0, stride = 0, span = 0;
};
using Axes = std::vector<Axis>;

/// One value for each dimension, from a list that may give one for all or be empty.
std::vector<int64_t> perAxis(const Op &op, const char *name, std::vector<int64_t> otherwise) {
  std::vector<int64_t> values = op.has(name) ? op.fixedIntegers(name) : std::vector<int64_t>();
  if (values.empty())
    return otherwise;
  values.resize(otherwise.size(), values[0]);
  return values;
}

Axes slidingAxes(const Op &op, unsigned count) {
  std::vector<int64_t> ones(count, 1), zeros(count, 0);
  auto kernels = perAxis(op, "kernel_size", ones), strides = perAxis(op, "stride", kernels);
  auto paddings = perAxis(op, "padding", zeros), dilations = perAxis(op, "dilation", ones);
  bool roundUp = op.flag("ceil_mode");
  bool countPadding = op.has("count_include_pad") && op.flag("count_include_pad");
  Val x = op.tensor("self");

  Axes axes;
  for (unsigned i = 0; i < count; ++i) {
    const Expr &size = x.size(x.rank() - count + i);
    int64_t kernel = kernels[i], stride = strides[i], padding = paddings[i];
    // Otherwise a window could step over the whole input.
    assume(op, ge(size, dilations[i]));
    // `avg_pool3d` alone refuses an input that is smaller than the kernel before padding.
    if (count == 3 && op.has("count_include_pad"))
      assume(op, ge(size, kernel));

    // As `pooling_output_shape`: the last window may overhang, but not start in the padding.
    Expr slack = size + 2 * padding - dilations[i] * (kernel - 1) - 1;
    Expr last = roundUp ? ceilDiv(slack, stride) : floorDiv(slack, stride);
    if (roundUp && op.sizes().holds(ge(last * stride, size + padding)))
      last += -1;

    Expr start = Expr::dim(0) * stride - padding, divisor = kernel;
    if (roundUp || (padding && !countPadding)) {
      int64_t margin = countPadding ? padding : 0;
      divisor = min(start + kernel, size + margin) - max(start, -margin);
    }
    axes.push_back({op.sizes().asSize(last + 1), kernel, start + Expr::dim(1) * dilations[i],
                    divisor, -padding, stride, dilations[i] * (kernel - 1) + 1});
  }
  return axes;
}

Axes adaptiveAxes(const Op &op, unsigned count) {
  Val x = op.tensor("self");
  Exprs outputs =
      op.has("grad_output") ? op.tensor("grad_output").sizes() : op.integers("output_size");
  if (op.has("grad_output"))
    outputs.erase(outputs.begin(), outputs.end() - count);
  require(outputs.size() == count && x.numel() != 0, "the input is empty");
  Axes axes;
  Expr window = Expr::dim(0), tap = Expr::dim(1);
  for (unsigned i = 0; i < count; ++i) {
    const Expr &size = x.size(x.rank() - count + i);
    Expr windows = op.sizes().asSize(outputs[i]);
    require(windows != 0, "the result is empty");
    if (Expr length = floorDiv(size, windows); length * windows == size) {
      axes.push_back({windows, length, window * length + tap, length, 0, length, length});
      continue;
    }
    // Lengths differ from window to window. Taps past a window's end are sent out of range.
    Expr start = floorDiv(window * size, windows);
    Expr length = ceilDiv((window + 1) * size, windows) - start;
    axes.push_back({windows, ceilDiv(size, windows) + 1,
                    start + tap + size * max(tap + 1 - length, 0), length});
  }
  return axes;
}

class Windows {
public:
  Windows(const Val &x, const Axes &axes)
      : pooledDims(dimRange(x.rank() - axes.size(), x.rank())),
        tapDims(dimRange(x.rank(), x.rank() + axes.size())), sizes(x.sizes()),
        map(identityMap(x.rank())) {
    for (size_t i = 0; i < axes.size(); ++i) {
      sizes[pooledDims[i]] = axes[i].windows;
      sizes.push_back(axes[i].taps);
      map[pooledDims[i]] =
          axes[i].position.substituteDims(Exprs{Expr::dim(pooledDims[i]), Expr::dim(tapDims[i])});
    }
  }

  Val of(const Val &x, const Val &padding) const { return x.reindexOr(sizes, map, padding); }

  const Dims pooledDims, tapDims;

private:
  Exprs sizes, map;
};

Results maxPool(Op &op, const Axes &axes) {
  Val x = widen(op.tensor("self"));
  Windows windows(x, axes);
  Val lowest = isFloat(x.dtype()) ? x.constant(-infinity)
                                  : op.emitter.integer(integerRange(x.dtype()).first, x.dtype());
  Val taps = windows.of(x, lowest);
  Val best = reduce(Fold::Max, taps, windows.tapDims);
  if (op.call.results.size() == 1)
    return best;

  // `cpu_max_pool` keeps the first of equal maxima, but the last NaN.
  Val beyond = op.emitter.integer(countAlong(x, windows.pooledDims));
  Val positions = windows.of(positionAlong(x, windows.pooledDims), beyond);
  Val isBest = taps == best.unsqueeze(windows.tapDims);
  Val first = reduce(Fold::Min, where(isBest, positions, beyond), windows.tapDims);
  Val lastNan = reduce(Fold::Max, where(isNan(taps), positions, 0), windows.tapDims);
  return {best, where(isNan(best), lastNan, first)};
}

/// What each window's sum is divided by.
Val divisorOf(const Op &op, const Axes &axes, DType type) {
  Exprs sizes;
  Expr divisor = 1;
  for (const Axis &axis : axes) {
    divisor *= axis.divisor.substituteDims(Exprs{Expr::dim(sizes.size())});
    sizes.push_back(axis.windows);
  }
  if (op.has("divisor_override"))
    divisor = op.fixedInteger("divisor_override");
  return op.emitter.index(divisor.uses(Atom::Kind::Dim) ? sizes : Exprs(), divisor).to(type);
}

Results averagePool(Op &op, const Axes &axes) {
  Val x = widen(op.tensor("self"));
  require(isFloat(x.dtype()), "integers are averaged");
  Windows windows(x, axes);
  // Global pooling needs no windows, and fuses better in the input's own shape.
  if (op.has("output_size") && product(op.integers("output_size")) == 1)
    return mean(x, windows.pooledDims, /*keepDims=*/true);
  return reduce(Fold::Sum, windows.of(x, x.constant(0)), windows.tapDims) /
         divisorOf(op, axes, x.dtype());
}

/// The axes that lead from each element of `x` to the windows that it may lie in.
Axes reversed(const Val &x, const Axes &axes) {
  Axes reverse;
  for (const Axis &axis : axes) {
    require(axis.stride != 0, "the windows differ in length");
    Expr offset = Expr::dim(0) - axis.start, window = floorDiv(offset, axis.stride) - Expr::dim(1);
    Expr taps = axis.span == axis.stride ? 1 : ceilDiv(axis.span, axis.stride);
    // A window that ends before the element is sent out of range.
    if (taps * axis.stride != axis.span)
      window += (axis.windows + taps) * max(offset - window * axis.stride + 1 - axis.span, 0);
    reverse.push_back({x.size(x.rank() - axes.size() + reverse.size()), taps, window, 1});
  }
  return reverse;
}

Results maxPoolGradient(Op &op, const Axes &axes) {
  Val x = op.tensor("self"), g = widen(op.tensor("grad_output")), indices = op.tensor("indices");
  require(x.numel() != 0, "the input is empty");
  Axes reverse = reversed(x, axes);
  require(std::ranges::all_of(reverse, [](const Axis &axis) { return axis.taps == 1; }),
          "the windows overlap, and the library's scatter is faster");
  Windows windows(g, reverse);
  Val isMaximum = windows.of(indices, indices.constant(-1)) ==
                  positionAlong(x, windows.pooledDims).unsqueeze(windows.tapDims);
  return reduce(Fold::Sum, where(isMaximum, windows.of(g, g.constant(0)), 0), windows.tapDims);
}

Results averagePoolGradient(Op &op, const Axes &axes) {
  Val x = op.tensor("self"), g = widen(op.tensor("grad_output"));
  require(x.numel() != 0, "the input is empty");
  Windows windows(g, reversed(x, axes));
  return reduce(Fold::Sum, windows.of(g / divisorOf(op, axes, g.dtype()), g.constant(0)),
                windows.tapDims);
}

} // namespace

void addPoolingRules(RuleTable &rules) {
  for (unsigned count : {1, 2, 3}) {
    std::string pool = "_pool" + std::to_string(count) + "d";
    auto rule = [=](auto combine, auto axes) {
      return [=](Op &op) { return combine(op, axes(op, count)); };
    };
    rules["max" + pool] = rules["max" + pool + "_with_indices"] = rule(maxPool, slidingAxes);
    rules["avg" + pool] = rule(averagePool, slidingAxes);
    rules["adaptive_max" + pool] = rule(maxPool, adaptiveAxes);
    rules["adaptive_avg" + pool] = rule(averagePool, adaptiveAxes);
    if (count == 1)
      continue;
    rules["_adaptive_avg" + pool] = rule(averagePool, adaptiveAxes);
    rules["max" + pool + "_with_indices_backward"] = rule(maxPoolGradient, slidingAxes);
    rules["avg" + pool + "_backward"] = rule(averagePoolGradient, slidingAxes);
    rules["adaptive_max" + pool + "_backward"] = rule(maxPoolGradient, adaptiveAxes);
    rules["_adaptive_avg" + pool + "_backward"] = rule(averagePoolGradient, adaptiveAxes);
  }
}

} // namespace llvmjit::importer
