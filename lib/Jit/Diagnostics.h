// MLIR's diagnostics as errors.
#pragma once

#include "mlir/IR/Diagnostics.h"
#include "llvm/Support/Error.h"

namespace llvmjit {

/// Collects what a context reports while this is alive.
class Diagnostics {
public:
  explicit Diagnostics(mlir::MLIRContext *context)
      : handler(context, [this](mlir::Diagnostic &diagnostic) {
          llvm::raw_string_ostream(text) << diagnostic.getLocation() << ": " << diagnostic << "\n";
        }) {}

  llvm::Error takeError() { return llvm::createStringError(text); }

private:
  std::string text;
  mlir::ScopedDiagnosticHandler handler;
};

/// Whether to run the verifier after every pass, as the tests do. The last result always is.
inline bool verifiesEachPass() { return std::getenv("LLVMJIT_VERIFY") != nullptr; }

} // namespace llvmjit
