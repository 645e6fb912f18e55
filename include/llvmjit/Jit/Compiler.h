// From a module with one trace graph to native code.
#pragma once

#include "llvmjit/Jit/CompiledGraph.h"

#include "llvm/Support/Error.h"

namespace mlir {
class ModuleOp;
} // namespace mlir

namespace llvmjit {

/// Consumes the module's contents. Safe to call from many threads, on modules of different contexts.
llvm::Expected<std::shared_ptr<const CompiledGraph>> compileGraph(mlir::ModuleOp module);

} // namespace llvmjit
