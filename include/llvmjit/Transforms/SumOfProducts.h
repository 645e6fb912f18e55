// A contraction in terms of simpler ops.
#pragma once

#include "Trace/Trace.h"

namespace llvmjit {

/// What `trace::createContract` computes, as a `trace.reduce` of a `trace.mul`.
mlir::Value createSumOfProducts(mlir::OpBuilder &builder, mlir::Location loc, mlir::Value lhs,
                                const Exprs &lhsMap, mlir::Value rhs, const Exprs &rhsMap,
                                const Exprs &sizes, size_t summed);

} // namespace llvmjit
