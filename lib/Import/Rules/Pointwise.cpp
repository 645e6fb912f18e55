// Rules for named functions of single elements: signs, rounding, clamps, selection and copies.

#include "Arguments.h"
#include "Families.h"
#include "Formulas.h"

#include <cmath>
#include <numbers>

namespace llvmjit::importer {
namespace {

using Unary = std::function<Val(const Val &)>;
using Binary = std::function<Val(const Val &, const Val &)>;

/// A function with one formula for floats and another for integers and booleans.
Rule unaryRule(const Unary &onFloats, const Unary &onIntegers) {
  return [=](Op &op) {
    Val x = op.tensor("self");
    return isFloat(x.dtype()) ? onFloats(widen(x)) : onIntegers(x);
  };
}

Val floatSelf(const Op &op) { return op.operand("self", floatType(op, op.tensor("self").dtype())); }

/// A function that reads integers as floats.
Rule floatRule(const Unary &formula) {
  return [=](Op &op) { return formula(floatSelf(op)); };
}

Rule binaryFloatRule(const Binary &formula) {
  return [=](Op &op) {
    DType type = floatType(op, op.call.commonType);
    return formula(op.operand("self", type), op.operand("other", type));
  };
}

Val unchanged(const Val &x) { return x; }
Val never(const Val &x) { return x.emitter().constant(0, DType::Bool).broadcastTo(x.sizes()); }
Val isNegative(const Val &x) { return x < 0; }

Val sign(const Val &x) {
  return x.dtype() == DType::Bool ? x : (x > 0).to(x.dtype()) - (x < 0).to(x.dtype());
}

Results round(Op &op) {
  Val x = widen(op.tensor("self"));
  int64_t decimals = op.has("decimals") ? op.fixedInteger("decimals") : 0;
  if (!decimals)
    return isFloat(x.dtype()) ? apply("round", {x}) : x;
  require(isFloat(x.dtype()), "integers are rounded to decimals");
  double scale = std::pow(10.0, std::abs(decimals));
  return decimals > 0 ? apply("round", {x * scale}) / scale : apply("round", {x / scale}) * scale;
}

Val hypot(const Val &a, const Val &b) {
  // Dividing by the larger side keeps the square from overflowing or vanishing.
  Val large = apply("maximum", {abs(a), abs(b)}), small = apply("minimum", {abs(a), abs(b)});
  Val ratio = where(large == 0, 0, small / large);
  return where(isInfinite(a) | isInfinite(b), infinity, large * sqrt(fma(ratio, ratio, 1)));
}

Val logAddExp(const Val &a, const Val &b) {
  // Equal infinities are no distance apart.
  return atLeast(a, b) + log1p(exp(-abs(where(a == b, 0, a - b))));
}

Results logit(Op &op) {
  Val x = floatSelf(op);
  if (op.has("eps") && op.real("eps") >= 0) {
    Val low = op.operand("eps", op.resultType());
    x = where(x < low, low, atMost(x, 1 - low));
  }
  return log(x / (1 - x));
}

Val sinc(const Val &x) {
  Val angle = x * std::numbers::pi;
  return where(x == 0, 1, apply("sin", {angle}) / angle);
}

Results nanToNum(Op &op) {
  Val x = op.tensor("self");
  DType type = x.dtype();
  if (!isFloat(type))
    return x;
  x = widen(x);
  auto given = [&](const char *name, double otherwise) {
    return op.has(name) ? op.operand(name, type) : x.constant(otherwise);
  };
  Val finite = where(x == infinity, given("posinf", largestFloat(type)),
                     where(x == -infinity, given("neginf", -largestFloat(type)), x));
  return where(isNan(x), given("nan", 0), finite);
}

Results lerp(Op &op) {
  DType type = promotedType(op, {"self", "end", "weight"});
  Val start = op.operand("self", type), end = op.operand("end", type);
  Val weight = op.operand("weight", op.isTensor("weight") ? type : mathType(type));
  // As `lerp_vec`: measured from the nearer end, so that both ends are exact.
  Val nearStart = abs(weight) < 0.5;
  return fma(where(nearStart, weight, weight - 1), end - start, where(nearStart, start, end));
}

/// `self + combine(value * tensor1, tensor2)`
Rule addCombinedRule(const Binary &combine) {
  return [=](Op &op) {
    DType type = promotedType(op, {"self", "tensor1", "tensor2"});
    Val scaled = scaleBy(op, "value", mathType(type), op.operand("tensor1", type));
    return op.operand("self", type) + combine(scaled, op.operand("tensor2", type));
  };
}

/// A bound of a clamp. What eager does with a number that an integer type cannot hold depends on
/// the operator and on the release.
Val bound(const Op &op, const char *name, DType type) {
  if (!isFloat(type) && !op.isTensor(name)) {
    const Expr *number = op.argument(name).getIf<Expr>();
    require(number, "the bound of an integer is not an integer");
    if (type != DType::I64) {
      assume(op, ge(*number, integerRange(type).first));
      assume(op, le(*number, integerRange(type).second));
    }
  }
  return op.operand(name, type);
}

Val clamp(const Op &op, const char *low, const char *high) {
  DType type = promotedType(op, {"self", low, high});
  Val x = op.operand("self", type);
  for (auto [name, limit] : {std::pair(low, &atLeast), std::pair(high, &atMost)}) {
    if (!op.has(name))
      continue;
    Val edge = bound(op, name, type);
    x = limit(x, edge);
    if (isFloat(type) && std::isnan(op.fixedNumber(name).value_or(NAN)))
      x = where(isNan(edge), edge, x);
  }
  return x;
}

Results hardtanh(Op &op) { return clamp(op, "min_val", "max_val"); }

/// `fmax` or `fmin`, which pass over a NaN.
Rule numberExtremeRule(const Binary &prefersSecond) {
  return [=](Op &op) {
    Val a = op.operand("self", op.call.commonType), b = op.operand("other", op.call.commonType);
    return where(prefersSecond(a, b) | isNan(a), b, a);
  };
}

Results select(Op &op) {
  DType type = op.call.commonType;
  return where(op.value("condition", DType::Bool), op.value("self", type), op.value("other", type));
}

Results maskedFill(Op &op) {
  Val x = op.tensor("self");
  return where(op.value("mask", DType::Bool), itemValue(op, "value", x.dtype()), x);
}

Results heaviside(Op &op) {
  Val x = widen(op.tensor("self"));
  return where(x == 0, widen(op.tensor("values")), (x > 0).to(x.dtype()));
}

/// Replaces every element of `self` by the argument `name`.
Rule assignRule(const char *name) {
  return [=](Op &op) {
    return op.value(name, op.resultType()).broadcastTo(op.tensor("self").sizes());
  };
}

Results convert(Op &op) {
  Val x = op.tensor("self");
  return x.dtype() == op.resultType() ? x.copy() : x.to(op.resultType());
}

} // namespace

void addPointwiseRules(RuleTable &rules) {
  for (const char *name : {"ceil", "floor", "trunc"})
    rules[name] = unaryRule([=](const Val &x) { return apply(name, {x}); }, unchanged);
  rules["round"] = round;
  rules["frac"] = floatRule([](const Val &x) { return x - apply("trunc", {x}); });
  rules["neg"] = unaryRule(std::negate(), std::negate());
  rules["abs"] = unaryRule([](const Val &x) { return abs(x); },
                           [](const Val &x) { return x.dtype() == DType::U8 ? x : abs(x); });
  rules["sign"] = rules["sgn"] = unaryRule(sign, sign);
  rules["signbit"] =
      unaryRule([](const Val &x) { return isNegative(apply("copysign", {1, x})); }, isNegative);

  rules["isnan"] = unaryRule(isNan, never);
  rules["isinf"] = unaryRule(isInfinite, never);
  rules["isposinf"] = unaryRule([](const Val &x) { return x == infinity; }, never);
  rules["isneginf"] = unaryRule([](const Val &x) { return x == -infinity; }, never);
  rules["nan_to_num"] = nanToNum;

  rules["reciprocal"] = floatRule([](const Val &x) { return 1 / x; });
  rules["deg2rad"] = floatRule([](const Val &x) { return x * (std::numbers::pi / 180); });
  rules["rad2deg"] = floatRule([](const Val &x) { return x * (180 / std::numbers::pi); });
  rules["sinc"] = floatRule(sinc);
  rules["logit"] = logit;
  rules["hypot"] = binaryFloatRule(hypot);
  rules["logaddexp"] = binaryFloatRule(logAddExp);
  rules["xlogy"] = binaryFloatRule(
      [](const Val &x, const Val &y) { return where((x == 0) & ~isNan(y), 0, x * log(y)); });
  rules["lerp"] = lerp;
  rules["addcmul"] = addCombinedRule(std::multiplies());
  rules["addcdiv"] = addCombinedRule(std::divides());

  for (const char *name : {"clamp", "clamp_min", "clamp_max"})
    rules[name] = [](Op &op) { return clamp(op, "min", "max"); };
  rules["hardtanh"] = hardtanh;
  rules["fmax"] = numberExtremeRule(std::less());
  rules["fmin"] = numberExtremeRule(std::greater());
  rules["where"] = select;
  rules["masked_fill"] = maskedFill;
  rules["heaviside"] = heaviside;

  rules["clone"] = rules["_to_copy"] = convert;
  rules["copy"] = assignRule("src");
  rules["fill"] = assignRule("value");
}

} // namespace llvmjit::importer
