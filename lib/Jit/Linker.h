// Object code, made executable by ORC and shared by all graphs that use it.
#pragma once

#include "llvm/Support/Error.h"

#include <memory>

namespace llvmjit {

/// The address of an object's function. The code is unmapped with the last reference.
using Code = std::shared_ptr<const void>;

/// Prepares LLVM's back end. Call it before generating code.
void initializeNativeTarget();

/// The code that was linked under `key`, if any is still in use.
Code findLinked(llvm::StringRef key);
llvm::Expected<Code> link(llvm::StringRef key, llvm::StringRef object);

} // namespace llvmjit
