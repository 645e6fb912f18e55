// Describes the host.

#include "llvmjit/Jit/Target.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/TargetParser/Host.h"

#include <cstdlib>

namespace llvmjit {

static Target detectHost() {
  Target target{llvm::sys::getProcessTriple(), llvm::sys::getHostCPUName().str(), ""};
  llvm::StringMap<bool> features = llvm::sys::getHostCPUFeatures();
  llvm::StringRef limit = std::getenv("ATEN_CPU_CAPABILITY");
  bool hasAvx2 = features.lookup("avx2") && limit != "default";
  bool hasAvx512 = hasAvx2 && features.lookup("avx512bw") && limit != "avx2";
  target.vectorBits = hasAvx512 ? 512 : hasAvx2 ? 256 : 128;
  target.hasVectorScale = hasAvx512;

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
