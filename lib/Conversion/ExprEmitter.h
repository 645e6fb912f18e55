// Computes symbolic integers with arith ops.
#pragma once

#include "llvmjit/Support/Expr.h"

#include "mlir/IR/Builders.h"

namespace llvmjit {

/// Emits `expr` as a value of `type` (index or i64). Terms are added in the order of the last `dN`
/// that they use, so that a partial sum can be hoisted out of each loop.
mlir::Value emitExpr(mlir::OpBuilder &builder, mlir::Location loc, const Expr &expr,
                     mlir::Type type, llvm::function_ref<mlir::Value(const Atom &)> valueOf);

} // namespace llvmjit
