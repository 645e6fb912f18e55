// The passes that leave the trace dialect. Passes.td describes them.
#pragma once

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace llvmjit {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "llvmjit/Conversion/Passes.h.inc"

} // namespace llvmjit
