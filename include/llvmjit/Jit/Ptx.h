// From the trace dialect to PTX. No GPU and no CUDA toolkit are needed.
#pragma once

#include "llvmjit/Support/Export.h"

#include <memory>
#include <string>

namespace mlir {
class Pass;
} // namespace mlir

namespace llvmjit {

/// One PTX module with the kernels of all graphs in `source`, the text of a module as the stage
/// "trace" has it. Throws std::runtime_error, for an unknown architecture too.
LLVMJIT_EXPORT std::string generatePtx(const std::string &source, const std::string &architecture);

/// `--print-ptx`, which follows `--linalg-to-nvvm`.
std::unique_ptr<mlir::Pass> createPrintPtx();

} // namespace llvmjit
