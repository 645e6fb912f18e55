// The process-wide counts behind `llvmjit.stats()`. The GIL guards them.
#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace llvmjit {

struct Stats {
  static Stats &get() {
    static Stats stats;
    return stats;
  }

  uint64_t graphs = 0, graphRuns = 0, graphBreaks = 0, fallbacks = 0, kernels = 0, cacheHits = 0;
  std::map<std::string, uint64_t> libraryOps;
};

} // namespace llvmjit
