// Rules for the backward operators of activation functions.

#include "Arguments.h"
#include "Families.h"
#include "Formulas.h"

#include <numbers>

namespace llvmjit::importer {
namespace {

/// `formula` receives the incoming gradient and the tensor `saved`, in their math type.
Rule gradientRule(Val (*formula)(const Op &, const Val &, const Val &),
                  const char *saved = "self") {
  return [=](Op &op) {
    DType type = op.resultType();
    require(isFloat(type), "the gradient is of integers");
    return formula(op, op.operand(op.call.parameters.front().name, type), op.operand(saved, type));
  };
}

Val sigmoidOf(const Val &x) { return 1 / (1 + exp(-x)); }

Val threshold(const Op &op, const Val &g, const Val &x) {
  return where(x <= op.value("threshold", x.dtype()), 0, g);
}

Val sigmoid(const Op &, const Val &g, const Val &y) { return g * (1 - y) * y; }
Val tanh(const Op &, const Val &g, const Val &y) { return g * (1 - y * y); }

Val silu(const Op &, const Val &g, const Val &x) {
  Val s = sigmoidOf(x);
  return g * s * fma(x, 1 - s, 1);
}

Val gelu(const Op &op, const Val &g, const Val &x) {
  using namespace std::numbers;
  if (op.text("approximate") == "none") {
    Val density = exp(x * x * -0.5) * (inv_sqrtpi / sqrt2);
    return g * fma(x, density, 0.5 * (1 + apply("erf", {x * (sqrt2 / 2)})));
  }
  // The function is x * sigmoid(u), with u = slope * (x + 0.044715 * x^3).
  constexpr double slope = 2 * sqrt2 * inv_sqrtpi;
  Val square = x * x, s = sigmoidOf(x * fma(square, slope * 0.044715, slope));
  return g * fma(x * s * (1 - s), fma(square, 3 * slope * 0.044715, slope), s);
}

Val mish(const Op &, const Val &g, const Val &x) {
  Val t = tanhOfSoftplus(x);
  return g * fma(x * sigmoidOf(x), 1 - t * t, t);
}

Val softplus(const Op &op, const Val &g, const Val &x) {
  Val scaled = scaleBy(op, "beta", x.dtype(), x);
  return where(scaled > op.value("threshold", x.dtype()), g, g * sigmoidOf(scaled));
}

Val logSigmoidSlope(const Op &, const Val &g, const Val &x) { return g * sigmoidOf(-x); }

Val elu(const Op &op, const Val &g, const Val &x) {
  DType type = x.dtype();
  Val reach = op.value("alpha", type) * op.value("scale", type);
  Val tail = op.flag("is_result") ? x + reach : reach * exp(scaleBy(op, "input_scale", type, x));
  return where(x <= 0, scaleBy(op, "input_scale", type, g) * tail, scaleBy(op, "scale", type, g));
}

Val leakyRelu(const Op &op, const Val &g, const Val &x) {
  Val slope = op.value("negative_slope", x.dtype());
  if (op.flag("self_is_result"))
    checkNumber(op, "negative_slope", ~(slope < 0));
  return where(x > 0, g, g * slope);
}

Val hardtanh(const Op &op, const Val &g, const Val &x) {
  return where((x <= op.value("min_val", x.dtype())) | (x >= op.value("max_val", x.dtype())), 0, g);
}

Val hardsigmoid(const Op &, const Val &g, const Val &x) {
  return where((x > -3) & (x < 3), g * (1.0 / 6), 0);
}

Val hardswish(const Op &, const Val &g, const Val &x) {
  return where(x <= -3, 0, where(x < 3, g * fma(x, 1.0 / 3, 0.5), g));
}

Val shrink(const Op &op, const Val &g, const Val &x) {
  return where(abs(x) <= op.operand("lambd", op.resultType()), 0, g);
}

Results prelu(Op &op) {
  DType type = op.resultType();
  Val g = op.operand("grad_output", type), x = op.operand("self", type);
  return {where(x > 0, g, g * op.operand("weight", type)), where(x > 0, 0, g * x)};
}

Val glu(const Op &op, const Val &g, const Val &x) {
  unsigned dim = op.dim("dim", x.rank());
  const Expr &half = g.size(dim);
  Val s = sigmoidOf(x.narrow(dim, half, half));
  Exprs map = identityMap(x.rank());
  Val second = g * x.narrow(dim, 0, half) * (1 - s) * s;
  map[dim] += -half;
  return (g * s).reindexOr(x.sizes(), identityMap(x.rank()),
                           second.reindexOr(x.sizes(), map, x.constant(0)));
}

} // namespace

void addActivationGradientRules(RuleTable &rules) {
  rules["threshold_backward"] = gradientRule(threshold);
  rules["sigmoid_backward"] = gradientRule(sigmoid, "output");
  rules["tanh_backward"] = gradientRule(tanh, "output");
  rules["silu_backward"] = gradientRule(silu);
  rules["gelu_backward"] = gradientRule(gelu);
  rules["glu_backward"] = gradientRule(glu);
  rules["mish_backward"] = gradientRule(mish);
  rules["softplus_backward"] = gradientRule(softplus);
  rules["log_sigmoid_backward"] = gradientRule(logSigmoidSlope);
  rules["elu_backward"] = gradientRule(elu, "self_or_result");
  rules["leaky_relu_backward"] = gradientRule(leakyRelu);
  rules["_prelu_kernel_backward"] = prelu;
  rules["hardtanh_backward"] = gradientRule(hardtanh);
  rules["hardsigmoid_backward"] = gradientRule(hardsigmoid);
  rules["hardswish_backward"] = gradientRule(hardswish);
  rules["hardshrink_backward"] = rules["softshrink_backward"] = gradientRule(shrink);
}

} // namespace llvmjit::importer
