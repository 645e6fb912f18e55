// Rules for Python's operators: arithmetic, powers, comparisons, logic and shifts.

#include "Arguments.h"
#include "Families.h"
#include "Formulas.h"

#include <cmath>

namespace llvmjit::importer {
namespace {

/// `a + alpha * b`, or with `subtract`, `a - alpha * b`.
Rule sumRule(const char *first, const char *second, bool subtract) {
  return [=](Op &op) {
    DType type = op.call.commonType;
    Val a = op.operand(first, type), b = op.operand(second, type);
    if (isFloat(type) && op.fixedNumber("alpha") != 1.0) {
      Val alpha = op.operand("alpha", type);
      return fma(b, subtract ? -alpha : alpha, a);
    }
    b = scaleBy(op, "alpha", type, b);
    return subtract ? a - b : a + b;
  };
}

bool otherIsScalar(const Op &op) {
  return !op.isTensor("other") || op.tensor("other").numel() == 1;
}

/// `mul_kernel` and the `div_*_kernel`s do not round a scalar second operand to a half type.
Val factor(const Op &op, DType type) {
  return op.operand("other", otherIsScalar(op) ? mathType(type) : type);
}

Results multiply(Op &op) {
  DType type = op.call.commonType;
  return op.operand("self", type) * factor(op, type);
}

//===-- Division ------------------------------------------------------------------------------===//

enum class Rounding : uint8_t { Trunc, Floor };

/// Whether the quotient rounded down is one less than the truncated one, which left `remainder`.
Val truncatedUpwards(const Val &remainder, const Val &divisor) {
  return (remainder != 0) & ((remainder < 0) ^ (divisor < 0));
}

Val integerQuotient(const Op &op, const Val &a, const Val &b) {
  if (product(op.emitter.broadcast(a.sizes(), b.sizes())) != 0)
    checkNumber(op, "other", b != 0);
  if (a.dtype() == DType::U8)
    return a / b;
  // The least integer divided by -1 traps on some machines, while its negation wraps.
  return where(b == -1, -a, a / where(b == -1, 1, b));
}

Val roundedQuotient(const Op &op, Rounding rounding) {
  DType type = op.call.commonType;
  Val a = op.operand("self", type), b = factor(op, type);
  if (!isFloat(type)) {
    Val quotient = integerQuotient(op, a, b);
    if (rounding == Rounding::Trunc)
      return quotient;
    return quotient - truncatedUpwards(a - quotient * b, b).to(type);
  }

  // Unless the divisor is a scalar, eager rounds each step to a half type, and that can change
  // which whole number comes out.
  auto step = [&](const Val &x) { return otherIsScalar(op) ? x : widen(x.to(type)); };
  if (rounding == Rounding::Trunc)
    return apply("trunc", {step(a / b)});

  // As `c10::div_floor_floating`, which follows Python.
  Val remainder = apply("rem", {a, b});
  Val nearlyWhole = step(step(a - remainder) / b);
  nearlyWhole = where(truncatedUpwards(remainder, b), step(nearlyWhole - 1), nearlyWhole);
  Val whole = floor(nearlyWhole);
  whole = where(nearlyWhole - whole > 0.5, whole + 1, whole);
  whole = where(nearlyWhole == 0, apply("copysign", {0, a / b}), whole);
  return where(b == 0, a / b, whole);
}

Results divide(Op &op) {
  if (op.has("rounding_mode"))
    return roundedQuotient(op,
                           op.text("rounding_mode") == "floor" ? Rounding::Floor : Rounding::Trunc);
  DType type = floatType(op, op.call.commonType);
  return op.operand("self", type) / factor(op, type);
}

Rule remainderRule(Rounding rounding) {
  return [=](Op &op) {
    DType type = op.call.commonType;
    Val a = op.operand("self", type), b = op.operand("other", type);
    Val remainder = isFloat(type) ? apply("rem", {a, b}) : a - integerQuotient(op, a, b) * b;
    if (rounding == Rounding::Floor)
      remainder = where(truncatedUpwards(remainder, b), remainder + b, remainder);
    return remainder;
  };
}

//===-- Shifts --------------------------------------------------------------------------------===//

// `lshift_kernel` and `rshift_kernel` shift every bit out for a negative or too large count.
Val shift(const char *name, const Val &x, const Val &count, const Operand &allOut) {
  Val fits = (count >= 0) & (count < integerWidth(x.dtype()));
  return where(fits, apply(name, {x, where(fits, count, 0)}), allOut);
}

Val shiftLeft(const Val &x, const Val &count) { return shift("shift_left", x, count, 0); }

Val shiftRight(const Val &x, const Val &count) {
  return shift("shift_right", x, count, -(x < 0).to(x.dtype()));
}

//===-- Powers --------------------------------------------------------------------------------===//

Val wholePower(const Val &x, uint64_t exponent) {
  if (exponent <= 1)
    return exponent ? x : x.constant(1).broadcastTo(x.sizes());
  Val root = wholePower(x, exponent / 2);
  return exponent % 2 ? root * root * x : root * root;
}

/// C's `pow(x, exponent)` from a few products and roots, or null if those would be off by more than
/// 3.5 ULP.
Val cheapPower(const Val &x, double exponent) {
  if (exponent >= 0 && exponent <= 4 && exponent == std::floor(exponent))
    return wholePower(x, exponent);
  if (exponent == -1 || exponent == -2)
    return 1 / wholePower(x, -exponent);
  // `pow` takes -0 and -inf to a fractional power as it does 0 and inf. Adding zero clears -0.
  if (exponent == 0.5 || exponent == 1.5 || exponent == 2.5) {
    Val base = where(x == -infinity, infinity, x + 0);
    return wholePower(base, exponent) * sqrt(base);
  }
  if (exponent == -1.5) {
    // Inverting first keeps every intermediate in range whenever the result is.
    Val inverse = 1 / (x + 0);
    return inverse * sqrt(inverse);
  }
  return {};
}

Val integerPower(const Op &op, DType type) {
  if (op.fixedNumber("exponent"))
    return wholePower(op.operand("self", type), op.fixedInteger("exponent"));
  require(op.fixedNumber("self") == 2.0, "an integer has a varying exponent");
  return shiftLeft(op.emitter.constant(1, type), op.operand("exponent", type));
}

Results power(Op &op) {
  DType type = promotedType(op, {"self", "exponent"});
  if (!isFloat(type))
    return integerPower(op, type);
  Val x = op.operand("self", type), exponent = op.operand("exponent", type);
  if (op.fixedNumber("self") == 2.0)
    return apply("exp2", {exponent});

  // `pow_tensor_scalar_kernel` turns these into `sqrt` and `rsqrt`, which differ at -0 and -inf.
  bool takesRoots = !op.isTensor("exponent") && type != DType::F16;
  std::optional<double> fixed = op.fixedNumber("exponent");
  if (takesRoots && (fixed == 0.5 || fixed == -0.5))
    return fixed == 0.5 ? sqrt(x) : rsqrt(x);
  if (Val cheap = fixed ? cheapPower(x, *fixed) : Val())
    return cheap;
  Val general = apply("pow", {x, exponent});
  if (takesRoots && !fixed)
    return where(exponent == 0.5, sqrt(x), where(exponent == -0.5, rsqrt(x), general));
  return general;
}

//===-- Comparisons and logic -----------------------------------------------------------------===//

/// `formula` on `self` and `other`, converted to the type that they promote to.
template <typename Formula> Rule binaryRule(Formula formula) {
  return [=](Op &op) {
    return formula(op.operand("self", op.call.commonType), op.operand("other", op.call.commonType));
  };
}

template <typename Formula> Rule logicalRule(Formula formula) {
  return binaryRule(
      [=](const Val &a, const Val &b) { return formula(a.to(DType::Bool), b.to(DType::Bool)); });
}

} // namespace

void addArithmeticRules(RuleTable &rules) {
  rules["add"] = sumRule("self", "other", /*subtract=*/false);
  rules["sub"] = sumRule("self", "other", /*subtract=*/true);
  rules["rsub"] = sumRule("other", "self", /*subtract=*/true);
  rules["mul"] = multiply;
  rules["div"] = divide;
  rules["floor_divide"] = [](Op &op) { return roundedQuotient(op, Rounding::Floor); };
  rules["remainder"] = remainderRule(Rounding::Floor);
  rules["fmod"] = remainderRule(Rounding::Trunc);
  rules["pow"] = power;

  rules["eq"] = binaryRule(std::equal_to());
  rules["ne"] = binaryRule(std::not_equal_to());
  rules["lt"] = binaryRule(std::less());
  rules["le"] = binaryRule(std::less_equal());
  rules["gt"] = binaryRule(std::greater());
  rules["ge"] = binaryRule(std::greater_equal());

  rules["logical_and"] = logicalRule(std::bit_and());
  rules["logical_or"] = logicalRule(std::bit_or());
  rules["logical_xor"] = logicalRule(std::bit_xor());
  rules["logical_not"] = [](Op &op) { return ~op.value("self", DType::Bool); };

  rules["__and__"] = binaryRule(std::bit_and());
  rules["__or__"] = binaryRule(std::bit_or());
  rules["__xor__"] = binaryRule(std::bit_xor());
  rules["bitwise_not"] = [](Op &op) { return ~op.tensor("self"); };
  rules["__lshift__"] = rules["bitwise_left_shift"] = binaryRule(shiftLeft);
  rules["__rshift__"] = rules["bitwise_right_shift"] = binaryRule(shiftRight);
}

} // namespace llvmjit::importer
