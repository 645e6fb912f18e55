// The process-wide counts behind `llvmjit.stats()`. The GIL guards all but `graphRuns`.
#pragma once

#include "llvmjit/Import/JointGraph.h"

#include <atomic>
#include <cstdint>
#include <map>
#include <string>

namespace llvmjit {

struct Stats {
  static Stats &get() {
    static Stats stats;
    return stats;
  }

  void countGraph(const CompiledGraph &graph) {
    ++graphs;
    kernels += graph.kernels.size();
    cacheHits += graph.isCacheHit;
    for (const CallSite &site : graph.plan.calls)
      if (site.callee != takeSavedOperator)
        ++libraryOps[site.callee.substr(0, site.callee.find('.'))];
  }

  void countRun() { std::atomic_ref(graphRuns).fetch_add(1, std::memory_order_relaxed); }

  uint64_t graphs = 0, graphRuns = 0, graphBreaks = 0, fallbacks = 0, kernels = 0, cacheHits = 0;
  std::map<std::string, uint64_t> libraryOps;
};

} // namespace llvmjit
