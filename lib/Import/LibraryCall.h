// Operators that stay in LibTorch.
#pragma once

#include "Rule.h"
#include "TensorTable.h"

namespace llvmjit::importer {

/// Emits a `trace.call` and returns one tensor for each of its results. Throws Uncompilable.
std::vector<unsigned> emitLibraryCall(Op &op, TensorTable &tensors, bool rerunsOnError);

/// The sizes of each result of a library operator. Throws Declined if there is no rule.
std::vector<Exprs> predictSizes(Op &op, const TensorTable &tensors);

/// Whether the operator is known to succeed on any values, given sizes that it accepted once.
bool isTotal(llvm::StringRef qualifiedName);

/// Renumbers the tensors in `arguments` as operands, which it appends to `operands`.
/// `place` gives the placed storage of a tensor.
void referToOperands(Argument::List &arguments, const TensorTable &tensors,
                     llvm::SmallVectorImpl<mlir::Value> &operands,
                     llvm::function_ref<mlir::Value(unsigned)> place);

} // namespace llvmjit::importer
