// MLIR's diagnostics as errors, and IR dumps.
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

  llvm::Error takeError() { return llvm::createStringError(std::move(text)); }

private:
  std::string text;
  mlir::ScopedDiagnosticHandler handler;
};

/// Whether to run the verifier after every pass, as the tests do. The last result always is.
inline bool verifiesEachPass() { return std::getenv("LLVMJIT_VERIFY") != nullptr; }

/// Writes a file of LLVMJIT_DUMP_DIR. A failure is reported, and compilation goes on.
inline void dump(const llvm::Twine &path, llvm::function_ref<void(llvm::raw_ostream &)> print) {
  std::error_code error;
  llvm::raw_fd_ostream out(path.str(), error);
  if (!error) {
    print(out);
    out.close();
    error = out.error();
    out.clear_error();
  }
  if (error)
    llvm::errs() << "[llvmjit] cannot write " << path << ": " << error.message() << "\n";
}

} // namespace llvmjit
