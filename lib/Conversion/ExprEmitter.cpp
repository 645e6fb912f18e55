// Computes symbolic integers with arith ops.

#include "ExprEmitter.h"

#include "llvmjit/Support/Bounds.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace llvmjit {

Value emitExpr(OpBuilder &builder, Location loc, const Expr &expr, Type type,
               function_ref<Value(const Atom &)> valueOf) {
  auto constant = [&](int64_t value) -> Value {
    return arith::ConstantOp::create(builder, loc, builder.getIntegerAttr(type, value));
  };
  auto emitAtom = [&](const Atom &atom) -> Value {
    if (atom.isVariable())
      return valueOf(atom);
    const auto &[left, right] = *atom.operands;
    Value a = emitExpr(builder, loc, left, type, valueOf);
    Value b = emitExpr(builder, loc, right, type, valueOf);
    if (atom.kind == Atom::Kind::Min)
      return arith::MinSIOp::create(builder, loc, a, b);
    if (atom.kind == Atom::Kind::Max)
      return arith::MaxSIOp::create(builder, loc, a, b);
    if (isNonNegative(left) && isNonNegative(right))
      return arith::DivUIOp::create(builder, loc, a, b);
    return arith::FloorDivSIOp::create(builder, loc, a, b);
  };

  SmallVector<std::pair<unsigned, const Expr::Term *>> terms;
  for (const Expr::Term &term : expr.terms()) {
    unsigned depth = 0;
    Expr(term).forEachVariable([&](const Atom &atom) {
      if (!atom.isSymbol())
        depth = std::max(depth, atom.id + 1);
    });
    terms.emplace_back(depth, &term);
  }
  llvm::stable_sort(terms, llvm::less_first());
  Value sum = expr.constantTerm() || terms.empty() ? constant(expr.constantTerm()) : Value();
  for (const Expr::Term *term : llvm::make_second_range(terms)) {
    Value value = term->coefficient == 1 ? Value() : constant(term->coefficient);
    for (const Atom &atom : term->factors) {
      Value factor = emitAtom(atom);
      value = value ? arith::MulIOp::create(builder, loc, value, factor) : factor;
    }
    sum = sum ? arith::AddIOp::create(builder, loc, sum, value) : value;
  }
  return sum;
}

} // namespace llvmjit
