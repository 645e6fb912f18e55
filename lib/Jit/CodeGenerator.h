// From the text of one function to an object file.
#pragma once

#include "llvm/Support/Error.h"

#include <memory>

namespace llvmjit {

class Dumps;

/// The name of the function in every object.
constexpr llvm::StringLiteral entryName = "entry";

/// Has contexts of its own, so each thread uses one.
class CodeGenerator {
public:
  CodeGenerator();
  ~CodeGenerator();

  /// `source` is a kernel or a graph as `--convert-trace-to-linalg` leaves it, or frames. The LLVM
  /// IR and the assembly go to `dumps`, under `name`.
  llvm::Expected<std::string> compile(llvm::StringRef source, llvm::StringRef name, Dumps &dumps);

private:
  struct Impl;
  std::unique_ptr<Impl> impl;
};

} // namespace llvmjit
