// The passes that stay within the trace dialect. Passes.td describes them.
#pragma once

#include "mlir/Pass/Pass.h"

namespace llvmjit {

namespace trace {
class GraphOp;
} // namespace trace

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "llvmjit/Transforms/Passes.h.inc"

} // namespace llvmjit
