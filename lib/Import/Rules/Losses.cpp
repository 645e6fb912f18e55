// Rules for loss functions and their gradients.

#include "Arguments.h"
#include "Families.h"
#include "Formulas.h"

namespace llvmjit::importer {
namespace {

/// `at::Reduction::Reduction`
enum class Reduction : uint8_t { None, Mean, Sum };

Reduction reductionOf(const Op &op) { return Reduction(op.fixedInteger("reduction")); }
Val total(const Val &x) { return reduce(Fold::Sum, x, dimRange(0, x.rank())); }

/// `formula` gives the loss of each element, from `self` and `target` in their math type.
Rule elementwiseLossRule(Val (*formula)(const Op &, const Val &, const Val &)) {
  return [=](Op &op) {
    DType type = promotedType(op, {"self", "target"});
    require(isFloat(type), "the loss is of integers");
    Val loss = formula(op, op.value("self", mathType(type)), op.value("target", mathType(type)));
    if (op.has("weight"))
      loss = loss * op.value("weight", loss.dtype()).broadcastTo(loss.sizes());
    if (reductionOf(op) == Reduction::Mean)
      return mean(loss, dimRange(0, loss.rank()), /*keepDims=*/false);
    return reductionOf(op) == Reduction::Sum ? total(loss) : loss;
  };
}

Val squaredError(const Op &, const Val &x, const Val &target) {
  Val error = x - target;
  return error * error;
}

Val smoothL1(const Op &op, const Val &x, const Val &target) {
  Val error = abs(x - target), beta = op.value("beta", x.dtype());
  checkNumber(op, "beta", beta >= 0);
  return where(error < beta, 0.5 * error * error / beta, error - 0.5 * beta);
}

Val huber(const Op &op, const Val &x, const Val &target) {
  Val error = abs(x - target), delta = op.value("delta", x.dtype());
  checkNumber(op, "delta", delta > 0);
  return where(error < delta, 0.5 * error * error, delta * (error - 0.5 * delta));
}

Val binaryCrossEntropy(const Op &op, const Val &x, const Val &target) {
  assumeSizes(op, target.sizes(), x.sizes());
  check((x >= 0) & (x <= 1) & (target >= 0) & (target <= 1));
  return (target - 1) * atLeast(log1p(-x), -100) - target * atLeast(log(x), -100);
}

Val binaryCrossEntropyWithLogits(const Op &op, const Val &x, const Val &target) {
  assumeSizes(op, target.sizes(), x.sizes());
  Val likelihood = logSigmoid(x);
  if (op.has("pos_weight"))
    likelihood = likelihood * fma(op.value("pos_weight", x.dtype()) - 1, target, 1);
  return (1 - target) * x - likelihood;
}

/// For each sample of `x`. The classes lie along dimension 1, or 0 of a vector.
struct Labels {
  Labels(const Op &op, const Val &x) : classDim(x.rank() > 1), sizes(x.sizes()) {
    require(x.numel() != 0, "the input is empty");
    Val target = op.value("target", DType::I64);
    sizes.erase(sizes.begin() + classDim);
    assumeSizes(op, target.sizes(), sizes);
    ignored = target == op.emitter.integer(op.integer("ignore_index"));
    label = checkIndex(where(ignored, 0, target), x.size(classDim), /*wrap=*/false);
    weight = x.constant(1);
    if (op.has("weight")) {
      weight = op.value("weight", x.dtype());
      assumeSizes(op, weight.sizes(), {x.size(classDim)});
      weight = weight.reindex(sizes, {Expr::index(0)}, {label});
    }
  }

  unsigned classDim;
  Exprs sizes;
  Val ignored, label, weight;
};

/// Returns the loss and the sum of the weights.
Results negativeLogLikelihood(Op &op) {
  Val x = widen(op.tensor("self"));
  auto [classDim, sizes, ignored, label, weight] = Labels(op, x);
  Exprs map = identityMap(x.rank() - 1);
  map.insert(map.begin() + classDim, Expr::index(0));
  Val loss = where(ignored, 0, -x.reindex(sizes, map, {label}) * weight);

  // `nll_loss_out_frame` reduces a single sample even when asked not to.
  if (reductionOf(op) == Reduction::None && x.rank() > 1)
    return {loss, x.constant(0)};
  Val totalWeight = total(where(ignored, 0, weight));
  return {reductionOf(op) == Reduction::Mean ? total(loss) / totalWeight : total(loss),
          totalWeight};
}

//===-- Gradients -----------------------------------------------------------------------------===//

/// A comparison with the label, not a scatter, so that it is never stored.
Results negativeLogLikelihoodGradient(Op &op) {
  Val x = widen(op.tensor("self"));
  auto [classDim, sizes, ignored, label, weight] = Labels(op, x);
  Val g = op.value("grad_output", x.dtype());
  if (reductionOf(op) == Reduction::Mean)
    g = g / op.value("total_weight", x.dtype());
  Val picked = where(ignored, 0, -g * weight);
  DType narrow = op.sizes().holds(le(x.size(classDim), INT32_MAX)) ? DType::I32 : DType::I64;
  return where(positionAlong(x, {classDim}).to(narrow) == label.to(narrow).unsqueeze({classDim}),
               picked.unsqueeze({classDim}), 0);
}

/// `slope` gives the derivative of each element's loss.
Rule elementwiseGradientRule(Val (*slope)(const Op &, const Val &, const Val &)) {
  return [=](Op &op) {
    DType type = mathType(op.resultType());
    Val x = op.value("self", type), g = op.value("grad_output", type);
    if (reductionOf(op) == Reduction::Mean)
      g = g / op.emitter.integer(x.numel(), type);
    if (op.has("weight"))
      g = g * op.value("weight", type);
    return g * slope(op, x, op.value("target", type));
  };
}

Val squaredErrorSlope(const Op &, const Val &x, const Val &target) { return 2 * (x - target); }

Val smoothL1Slope(const Op &op, const Val &x, const Val &target) {
  Val error = x - target, beta = op.value("beta", x.dtype());
  return where(error <= -beta, -1, where(error >= beta, 1, error / beta));
}

Val huberSlope(const Op &op, const Val &x, const Val &target) {
  Val delta = op.value("delta", x.dtype());
  return atMost(atLeast(x - target, -delta), delta);
}

Val binaryCrossEntropySlope(const Op &, const Val &x, const Val &target) {
  return (x - target) / atLeast((1 - x) * x, 1e-12F);
}

} // namespace

void addLossRules(RuleTable &rules) {
  rules["nll_loss_forward"] = rules["nll_loss2d_forward"] = negativeLogLikelihood;
  rules["mse_loss"] = elementwiseLossRule(squaredError);
  rules["smooth_l1_loss"] = elementwiseLossRule(smoothL1);
  rules["huber_loss"] = elementwiseLossRule(huber);
  rules["binary_cross_entropy"] = elementwiseLossRule(binaryCrossEntropy);
  rules["binary_cross_entropy_with_logits"] = elementwiseLossRule(binaryCrossEntropyWithLogits);

  rules["nll_loss_backward"] = rules["nll_loss2d_backward"] = negativeLogLikelihoodGradient;
  rules["mse_loss_backward"] = elementwiseGradientRule(squaredErrorSlope);
  rules["smooth_l1_loss_backward"] = elementwiseGradientRule(smoothL1Slope);
  rules["huber_loss_backward"] = elementwiseGradientRule(huberSlope);
  rules["binary_cross_entropy_backward"] = elementwiseGradientRule(binaryCrossEntropySlope);
}

} // namespace llvmjit::importer
