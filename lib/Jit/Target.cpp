// Describes the host.

#include "llvmjit/Jit/Target.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/TargetParser/Host.h"

#include <cstdlib>
#include <thread>
#include <unistd.h>

namespace llvmjit {

Target Target::typical(unsigned vectorBits) {
  Target target;
  target.vectorBits = vectorBits;
  target.hasVectorScale = target.hasPairDot = vectorBits == 512;
  target.vectorRegisters = vectorBits == 512 ? 32 : 16;
  return target;
}

static Target detectHost() {
  llvm::StringMap<bool> features = llvm::sys::getHostCPUFeatures();
  llvm::StringRef limit = std::getenv("ATEN_CPU_CAPABILITY");
  bool hasAvx2 = features.lookup("avx2") && limit != "default";
  bool hasAvx512 = hasAvx2 && features.lookup("avx512bw") && limit != "avx2";
  Target target = Target::typical(hasAvx512 ? 512 : hasAvx2 ? 256 : 128);
  target.triple = llvm::sys::getProcessTriple();
  target.cpu = llvm::sys::getHostCPUName().str();
  target.hasPairDot &= features.lookup("avx512bf16");
  target.hasMatrixUnit = hasAvx512 && features.lookup("amx-bf16");
  target.cores = std::max(std::thread::hardware_concurrency(), 1U);
  // Zero where the C library does not know.
  if (long bytes = sysconf(_SC_LEVEL1_DCACHE_SIZE); bytes > 0)
    target.nearCacheBytes = bytes;
  if (long bytes = sysconf(_SC_LEVEL2_CACHE_SIZE); bytes > 0)
    target.cacheBytes = bytes;

  std::vector<std::string> list;
  for (const auto &[name, isPresent] : features)
    list.push_back((isPresent ? "+" : "-") + name.str());
  llvm::sort(list);
  // Turning a feature off turns off those that imply it, so these come last.
  if (features.contains("avx512f") && !hasAvx512)
    list.emplace_back("-avx512f");
  if (features.contains("avx2") && !hasAvx2)
    list.emplace_back("-avx2");
  target.features = llvm::join(list, ",");
  return target;
}

const Target &Target::host() {
  static const Target target = detectHost();
  return target;
}

} // namespace llvmjit
