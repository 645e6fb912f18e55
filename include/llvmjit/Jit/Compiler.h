// From the trace dialect to native code.
#pragma once

#include "llvmjit/Jit/CompiledGraph.h"

#include "llvm/Support/Error.h"

namespace mlir {
class ModuleOp;
} // namespace mlir

namespace llvmjit {

// Both consume the module's contents, and add to `listings` unless it is null. They are safe to
// call from many threads, on modules of different contexts.

/// `module` holds one `trace.graph`.
llvm::Expected<std::shared_ptr<const CompiledGraph>> compileGraph(mlir::ModuleOp module,
                                                                  Listings *listings);

/// `module` holds `trace.frame`s. Returns the address of the one called `entry`.
llvm::Expected<std::shared_ptr<const void>> compileFrames(mlir::ModuleOp module,
                                                          Listings *listings);

} // namespace llvmjit
