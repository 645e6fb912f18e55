// Rules for activation functions. Each takes the cheapest form that has eager's special values.

#include "Arguments.h"
#include "Families.h"
#include "Formulas.h"

#include <numbers>

namespace llvmjit::importer {
namespace {

/// `formula` receives `self` in its math type.
Rule activationRule(Val (*formula)(const Op &, const Val &)) {
  return [=](Op &op) { return formula(op, widen(op.tensor("self"))); };
}

Rule activationRule(Val (*formula)(const Val &)) {
  return [=](Op &op) { return formula(widen(op.tensor("self"))); };
}

/// `x * sigmoid(gate)`, given `-gate`.
Val gated(const Operand &x, const Val &negatedGate) { return x / (1 + exp(negatedGate)); }

Results sigmoid(Op &op) {
  return gated(1, -op.operand("self", floatType(op, op.tensor("self").dtype())));
}

Val relu(const Val &x) { return atLeast(x, 0); }
Val silu(const Val &x) { return gated(x, -x); }

Val gelu(const Op &op, const Val &x) {
  using namespace std::numbers;
  if (op.text("approximate") == "none") {
    Val half = x * 0.5;
    return half * (1 + apply("erf", {x * (sqrt2 / 2)}));
  }
  // (1 + tanh(u)) / 2 is sigmoid(2u), with u = sqrt(2 / pi) * (x + 0.044715 * x^3).
  constexpr double slope = -2 * sqrt2 * inv_sqrtpi;
  return gated(x, x * fma(x * x, slope * 0.044715, slope));
}

Val glu(const Op &op, const Val &x) {
  unsigned dim = op.dim("dim", x.rank());
  assume(op, eq(mod(x.size(dim), 2), 0));
  Expr half = floorDiv(x.size(dim), 2);
  return gated(x.narrow(dim, 0, half), -x.narrow(dim, half, half));
}

Val mish(const Val &x) { return x * tanhOfSoftplus(x); }

Val softplus(const Op &op, const Val &x) {
  Val scaled = scaleBy(op, "beta", x.dtype(), x);
  Val soft = log1p(exp(scaled));
  if (op.fixedNumber("beta") != 1.0)
    soft = soft / op.value("beta", x.dtype());
  return where(scaled > op.value("threshold", x.dtype()), x, soft);
}

Results logSigmoidWithBuffer(Op &op) {
  Val x = widen(op.tensor("self"));
  return {logSigmoid(x), exp(-abs(x))};
}

Val leakyRelu(const Op &op, const Val &x) {
  return where(x > 0, x, x * op.value("negative_slope", x.dtype()));
}

Val prelu(const Op &op, const Val &x) { return where(x > 0, x, x * op.value("weight", x.dtype())); }

Val elu(const Op &op, const Val &x) {
  DType type = x.dtype();
  Val tail = scaleBy(op, "alpha", type, apply("expm1", {scaleBy(op, "input_scale", type, x)}));
  return scaleBy(op, "scale", type, where(x < 0, tail, x));
}

Val celu(const Op &op, const Val &x) {
  Val alpha = op.value("alpha", x.dtype());
  checkNumber(op, "alpha", alpha != 0);
  return where(x < 0, alpha * apply("expm1", {x * (1 / alpha)}), x);
}

Val sixStepRamp(const Val &x) { return atMost(atLeast(x + 3, 0), 6); }
Val hardsigmoid(const Val &x) { return sixStepRamp(x) * (1.0 / 6); }
Val hardswish(const Val &x) { return x * sixStepRamp(x) * (1.0 / 6); }

Val threshold(const Op &op, const Val &x) {
  return where(x <= op.value("threshold", x.dtype()), op.value("value", x.dtype()), x);
}

Val hardshrink(const Op &op, const Val &x) {
  return where(abs(x) <= op.operand("lambd", op.resultType()), 0, x);
}

Val softshrink(const Op &op, const Val &x) {
  Val lambda = op.value("lambd", x.dtype());
  checkNumber(op, "lambd", (lambda >= 0) & (lambda <= largestFloat(op.resultType())));
  return where(abs(x) <= lambda, 0, x - apply("copysign", {lambda, x}));
}

} // namespace

void addActivationRules(RuleTable &rules) {
  rules["relu"] = activationRule(relu);
  rules["sigmoid"] = sigmoid;
  rules["silu"] = activationRule(silu);
  rules["gelu"] = activationRule(gelu);
  rules["glu"] = activationRule(glu);
  rules["mish"] = activationRule(mish);
  rules["softplus"] = activationRule(softplus);
  rules["log_sigmoid_forward"] = logSigmoidWithBuffer;
  rules["leaky_relu"] = activationRule(leakyRelu);
  rules["_prelu_kernel"] = activationRule(prelu);
  rules["elu"] = activationRule(elu);
  rules["celu"] = activationRule(celu);
  rules["hardsigmoid"] = activationRule(hardsigmoid);
  rules["hardswish"] = activationRule(hardswish);
  rules["threshold"] = activationRule(threshold);
  rules["hardshrink"] = activationRule(hardshrink);
  rules["softshrink"] = activationRule(softshrink);
}

} // namespace llvmjit::importer
