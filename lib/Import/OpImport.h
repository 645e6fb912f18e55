// Chooses how an operator enters the graph: as a view, by a rule, or as a library call.
#pragma once

#include "TensorTable.h"

namespace llvmjit::importer {

/// Each returns one tensor for each of the call's results, or throws Declined and leaves the table
/// as it was. `storageOffsetOf` is as in GraphBuilder.
std::vector<unsigned> importView(const OpCall &call, TensorTable &tensors, Emitter &emitter,
                                 llvm::function_ref<Expr(unsigned)> storageOffsetOf);
std::vector<unsigned> importByRule(const OpCall &call, TensorTable &tensors, Emitter &emitter);

bool isView(const OpCall &call);
bool hasRule(llvm::StringRef qualifiedName);

} // namespace llvmjit::importer
