// The processor that code is generated for. Nothing else in the compiler knows one from another.
#pragma once

#include <string>

namespace llvmjit {

struct Target {
  /// This machine, less what ATEN_CPU_CAPABILITY tells PyTorch not to use.
  static const Target &host();

  std::string triple, cpu, features;
  unsigned vectorBits = 128;
  /// Multiplying a vector by powers of two is one instruction.
  bool hasVectorScale = false;
};

} // namespace llvmjit
