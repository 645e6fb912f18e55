// Rules for operators that combine elements along dimensions.

#include "Arguments.h"
#include "Families.h"
#include "Formulas.h"

#include <algorithm>
#include <cmath>

namespace llvmjit::importer {
namespace {

/// The arguments that all reductions share.
struct Reduction {
  /// With `emptyMeansAll`, an empty list of dimensions reads as None does.
  explicit Reduction(const Op &op, bool emptyMeansAll = true)
      : input(op.tensor("self")), dims(op.dims("dim", input.rank())),
        keepDims(op.has("keepdim") && op.flag("keepdim")) {
    if (dims.empty() && (emptyMeansAll || !op.has("dim")))
      dims = dimRange(0, input.rank());
    std::ranges::sort(dims);
  }

  Val operator()(Fold fold, const Val &x) const {
    // Eager's sums start from +0, so even that of a lone -0 is +0.
    return reduce(fold, fold == Fold::Sum && !x.rank() ? x + 0 : x, dims, keepDims);
  }

  /// Gives the sizes of the result to a value whose reduced dimensions were kept.
  Val finish(const Val &kept) const {
    if (keepDims)
      return kept;
    Exprs sizes, map;
    for (unsigned dim = 0; dim < kept.rank(); ++dim) {
      bool isReduced = std::ranges::binary_search(dims, dim);
      map.push_back(isReduced ? Expr(0) : Expr::dim(sizes.size()));
      if (!isReduced)
        sizes.push_back(kept.size(dim));
    }
    return kept.reindex(sizes, map);
  }

  Val input;
  Dims dims;
  bool keepDims;
};

/// The input is converted to the result's type first, which is how `dtype=` acts.
Rule accumulateRule(Fold fold) {
  return [=](Op &op) { return Reduction(op)(fold, op.operand("self", op.resultType())); };
}

Results nansum(Op &op) {
  Val x = widen(op.tensor("self"));
  return Reduction(op)(Fold::Sum, widen(where(isNan(x), 0, x).to(op.resultType())));
}

Results average(Op &op) {
  Reduction reduction(op);
  return mean(op.value("self", mathType(op.resultType())), reduction.dims, reduction.keepDims);
}

Rule truthRule(Fold fold) {
  return [=](Op &op) {
    return Reduction(op, /*emptyMeansAll=*/false)(fold, op.value("self", DType::Bool));
  };
}

Results countNonzero(Op &op) {
  return Reduction(op)(Fold::Sum, op.value("self", DType::Bool).to(DType::I64));
}

//===-- Extremes ------------------------------------------------------------------------------===//

Val extreme(const Op &op, Fold fold) { return Reduction(op)(fold, widen(op.tensor("self"))); }

/// The extreme value and its first position. A NaN is more extreme than any number.
Results extremeWithPosition(const Op &op, Fold fold) {
  Reduction reduction(op);
  Val x = widen(reduction.input);
  Val best = reduce(fold, x, reduction.dims, /*keepDims=*/true);
  Val candidates = where((x == best) | isNan(x), positionAlong(x, reduction.dims),
                         op.emitter.integer(countAlong(x, reduction.dims)));
  return {reduction.finish(best), reduction(Fold::Min, candidates)};
}

void addExtremeRules(RuleTable &rules, const std::string &name, Fold fold) {
  rules["a" + name] = [=](Op &op) { return extreme(op, fold); };
  rules["arg" + name] = [=](Op &op) { return extremeWithPosition(op, fold)[1]; };
  rules[name] = [=](Op &op) -> Results {
    require(!op.has("other"), "this overload is elementwise");
    return op.has("dim") ? extremeWithPosition(op, fold) : extreme(op, fold);
  };
}

//===-- Statistics and norms ------------------------------------------------------------------===//

Rule spreadRule(bool takeRoot, bool withMean) {
  return [=](Op &op) -> Results {
    require(!op.has("unbiased"), "this overload forwards to the one with a correction");
    Reduction reduction(op);
    DType type = promotedType(op, {"self"});
    // `std_var_kernel_impl` works in float64, so a deviation may be in range when its square is
    // not.
    Val x = reduction.input.to(takeRoot && type != DType::F16 ? DType::F64 : mathType(type));
    auto [centre, squares] = moments(x, reduction.dims);
    Val correction = op.has("correction") ? op.value("correction", x.dtype()) : x.constant(1);
    Val count = op.emitter.integer(countAlong(x, reduction.dims), x.dtype());
    Val variance = reduction.finish(squares) / atLeast(count - correction, 0);
    Results results = takeRoot ? sqrt(variance) : variance;
    if (withMean)
      results.push_back(reduction.finish(centre));
    return results;
  };
}

Results logSumExp(Op &op) {
  Reduction reduction(op);
  Val x = op.operand("self", floatType(op, reduction.input.dtype()));
  Val shift = reduce(Fold::NanMax, x, reduction.dims, /*keepDims=*/true);
  shift = where(isInfinite(shift), 0, shift);
  return log(reduction(Fold::Sum, exp(x - shift))) + reduction.finish(shift);
}

Results vectorNorm(Op &op) {
  Reduction reduction(op);
  Val x = op.operand("self", op.resultType());
  double order = op.real("ord");
  if (order == 0)
    return reduction(Fold::Sum, (x != 0).to(x.dtype()));
  // `linalg_vector_norm_out` does not raise a lone element to a power, which could overflow.
  if (order == 1 || countAlong(x, reduction.dims) == 1)
    return reduction(Fold::Sum, abs(x));
  if (order == 2)
    return sqrt(reduction(Fold::Sum, x * x));
  if (std::isinf(order))
    return reduction(order > 0 ? Fold::Max : Fold::Min, abs(x));
  return apply("pow", {reduction(Fold::Sum, apply("pow", {abs(x), order})), 1 / order});
}

} // namespace

void addReductionRules(RuleTable &rules) {
  rules["sum"] = accumulateRule(Fold::Sum);
  rules["prod"] = accumulateRule(Fold::Prod);
  rules["nansum"] = nansum;
  rules["mean"] = average;
  rules["any"] = truthRule(Fold::Max);
  rules["all"] = truthRule(Fold::Min);
  rules["count_nonzero"] = countNonzero;

  addExtremeRules(rules, "max", Fold::Max);
  addExtremeRules(rules, "min", Fold::Min);
  rules["aminmax"] = [](Op &op) { return Results{extreme(op, Fold::Min), extreme(op, Fold::Max)}; };

  rules["var"] = spreadRule(/*takeRoot=*/false, /*withMean=*/false);
  rules["std"] = spreadRule(/*takeRoot=*/true, /*withMean=*/false);
  rules["var_mean"] = spreadRule(/*takeRoot=*/false, /*withMean=*/true);
  rules["std_mean"] = spreadRule(/*takeRoot=*/true, /*withMean=*/true);
  rules["logsumexp"] = logSumExp;
  rules["linalg_vector_norm"] = vectorNorm;
}

} // namespace llvmjit::importer
