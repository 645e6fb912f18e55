// From the text of one function to an object file.
#pragma once

#include "llvm/Support/Error.h"

#include <memory>

namespace llvmjit {

/// The name of the function in every object.
constexpr llvm::StringLiteral entryName = "entry";

/// Has contexts of its own, so each thread uses one.
class CodeGenerator {
public:
  CodeGenerator();
  ~CodeGenerator();

  /// `source` is a kernel or a graph as `--convert-trace-to-linalg` leaves it. Unless `dumpPath` is
  /// empty, the LLVM IR and the assembly are written to files whose names start with it.
  llvm::Expected<std::string> compile(llvm::StringRef source, llvm::StringRef dumpPath);

private:
  struct Impl;
  std::unique_ptr<Impl> impl;
};

} // namespace llvmjit
