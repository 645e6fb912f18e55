// What can be proved about expressions. Every answer is safe: "false" means "not shown".
//
// Where a function takes `sizes`, each `dN` ranges over `0 <= dN < sizes[N]`.
#pragma once

#include "llvmjit/Support/Expr.h"

namespace llvmjit {

/// A constant that `expr` is never below, with each `dN` at least zero.
std::optional<int64_t> lowerBound(const Expr &expr);
/// A constant that `expr` is never above.
std::optional<int64_t> upperBound(const Expr &expr);

bool isNonNegative(const Expr &expr, std::span<const Expr> sizes = {});

/// Removes the divisions, minima and maxima that the ranges of the dimensions decide, and the
/// dimensions of size one.
Expr simplify(const Expr &expr, std::span<const Expr> sizes);

/// How far `address` moves for a step along `dim`, if that is the same everywhere.
std::optional<Expr> strideAlong(const Expr &address, unsigned dim);

/// A typical value, for cost models. It does not depend on the sizes seen while recording, so
/// neither does the generated code.
double estimate(const Expr &expr);
double estimate(std::span<const Expr> sizes);

} // namespace llvmjit
