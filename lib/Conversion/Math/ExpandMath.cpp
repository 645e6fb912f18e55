// Finds the transcendental math ops and replaces each with its inlined function.

#include "llvmjit/Conversion/ExpandMath.h"

#include "Functions.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Builders.h"

using namespace mlir;

namespace llvmjit {
namespace {

using inlined::Real;

struct Expansion {
  TypeID op;
  Real (*emit)(ArrayRef<Real> operands);
};

template <typename Op, Real (*function)(Real)> Expansion unary() {
  return {TypeID::get<Op>(), [](ArrayRef<Real> operands) { return function(operands[0]); }};
}

template <typename Op, Real (*function)(Real, Real)> Expansion binary() {
  return {TypeID::get<Op>(),
          [](ArrayRef<Real> operands) { return function(operands[0], operands[1]); }};
}

Real rsqrt(Real x) { return 1 / sqrt(x); }

const Expansion *findExpansion(Operation *op) {
  static const Expansion expansions[] = {
      unary<math::AcosOp, inlined::acos>(),   unary<math::AcoshOp, inlined::acosh>(),
      unary<math::AsinOp, inlined::asin>(),   unary<math::AsinhOp, inlined::asinh>(),
      unary<math::AtanOp, inlined::atan>(),   binary<math::Atan2Op, inlined::atan2>(),
      unary<math::AtanhOp, inlined::atanh>(), unary<math::CosOp, inlined::cos>(),
      unary<math::CoshOp, inlined::cosh>(),   unary<math::ErfOp, inlined::erf>(),
      unary<math::ErfcOp, inlined::erfc>(),   unary<math::ExpOp, inlined::exp>(),
      unary<math::Exp2Op, inlined::exp2>(),   unary<math::ExpM1Op, inlined::expm1>(),
      unary<math::LogOp, inlined::log>(),     unary<math::Log10Op, inlined::log10>(),
      unary<math::Log1pOp, inlined::log1p>(), unary<math::Log2Op, inlined::log2>(),
      binary<math::PowFOp, inlined::pow>(),   unary<math::RsqrtOp, rsqrt>(),
      unary<math::SinOp, inlined::sin>(),     unary<math::SinhOp, inlined::sinh>(),
      unary<math::TanOp, inlined::tan>(),     unary<math::TanhOp, inlined::tanh>(),
      binary<arith::RemFOp, inlined::fmod>(),
  };
  for (const Expansion &expansion : expansions)
    if (expansion.op == op->getName().getTypeID())
      return &expansion;
  return nullptr;
}

bool isSupported(Type type) {
  if (auto vector = dyn_cast<VectorType>(type); vector && vector.getRank() == 1)
    return !vector.isScalable() && isSupported(vector.getElementType());
  return type.isF32() || type.isF64();
}

} // namespace

void expandMath(Operation *root, MathTarget target) {
  root->walk([&](Operation *op) {
    const Expansion *expansion = findExpansion(op);
    if (!expansion || !isSupported(op->getResult(0).getType()))
      return;
    OpBuilder builder(op);
    inlined::Emitter emitter{builder, op->getLoc(), target};
    SmallVector<Real, 2> operands;
    for (Value operand : op->getOperands())
      operands.emplace_back(&emitter, operand);
    op->getResult(0).replaceAllUsesWith(expansion->emit(operands).value);
    op->erase();
  });
}

} // namespace llvmjit
