// Symbolic strides and index maps, worked out from those of the recording call.
#pragma once

#include "llvmjit/Import/GraphBuilder.h"

namespace llvmjit::importer {

/// Strides that have the observed values now and, where the tensor is dense, keep it dense in the
/// same order at other sizes. Any other stride is a new symbol if `mayVary`, and else a constant.
Exprs explainStrides(SizeEnv &env, const Exprs &sizes, const ObservedTensor &observed,
                     bool mayVary);

/// Gives each dimension shorter than 2 its observed stride, which addresses nothing but can steer
/// the layout that LibTorch picks for a result.
void explainIdleStrides(SizeEnv &env, Layout &layout, const ObservedTensor &observed);

/// The dimensions longer than one, from outermost to innermost in memory.
std::vector<unsigned> memoryOrder(const SizeEnv &env, const Layout &layout);

bool isDense(SizeEnv &env, const Layout &layout);
/// False only if every element has an address of its own.
bool mayOverlapItself(SizeEnv &env, const Layout &layout);

/// The position, in a dense `layout`, of the element at `address`.
Exprs positionAt(const SizeEnv &env, const Layout &layout, const Expr &address);

/// The map from positions in sizes `to` to the same elements, in row-major order, of sizes `from`.
/// `onMerge(outer, inner)` is told of each two dimensions of `from` that are walked as one.
Exprs reshapeMap(SizeEnv &env, const Exprs &from, const Exprs &to,
                 const std::function<void(unsigned, unsigned)> &onMerge = {});

} // namespace llvmjit::importer
