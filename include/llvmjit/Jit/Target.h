// The processor that code is generated for. Nothing else in the compiler knows one from another.
#pragma once

#include <cstdint>
#include <string>

namespace llvmjit {

struct Target {
  /// This machine, less what ATEN_CPU_CAPABILITY tells PyTorch not to use.
  static const Target &host();
  /// A typical processor with such vectors, so that a test can expect one plan on any host.
  static Target typical(unsigned vectorBits);

  std::string triple, cpu, features;
  unsigned vectorBits = 128;
  /// Multiplying a vector by powers of two is one instruction.
  bool hasVectorScale = false;
  /// One instruction adds the products of two pairs of bfloat16 to each float32 lane.
  bool hasPairDot = false;
  /// It has matrix registers for bfloat16, which LibTorch uses and generated code does not.
  bool hasMatrixUnit = false;
  unsigned vectorRegisters = 16, cores = 4;
  /// Of one core's first-level and second-level data caches.
  int64_t nearCacheBytes = 32 << 10, cacheBytes = 1 << 20;
};

} // namespace llvmjit
