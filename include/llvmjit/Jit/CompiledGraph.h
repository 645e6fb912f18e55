// A graph as native code, and what the runtime must know to serve it.
#pragma once

#include "llvmjit/Runtime/Abi.h"
#include "llvmjit/Support/Tensor.h"

#include <map>

namespace llvmjit {

/// The text of what was compiled, by stage: "trace", "linalg", "llvm" and "asm".
using Listings = std::map<std::string, std::vector<std::string>>;

/// A `trace.call`. Its tensors are named by slot.
struct CallSite {
  std::string callee;
  Argument::List arguments;
  std::vector<unsigned> results = {};
  Exprs binds = {};
  bool unpredictable = false;
  bool reruns = false;
  bool isVisible = false;
  std::optional<DType> autocast = std::nullopt;
};

/// A running graph keeps its LibTorch tensors in numbered slots, the inputs first.
struct GraphPlan {
  struct Slot {
    DType dtype;
    Layout layout;
    /// A slot whose memory this one may take over, if nothing else refers to it.
    std::optional<unsigned> reuse = std::nullopt;
  };

  std::vector<Slot> slots;
  std::vector<CallSite> calls;
  Argument::List results;
  /// It may end with Status::Mismatch or Status::Rerun after a library call.
  bool mayLeaveLate = false;
  /// It ends sooner than the GIL could be handed over.
  bool isBrief = true;
};

struct CompiledGraph {
  GraphPlan plan;
  GraphFunction function;
  std::vector<KernelFunction> kernels;
  /// Computes the graph's last inputs from those in `frozen`. Null if there is nothing to fold.
  std::shared_ptr<const CompiledGraph> folder = nullptr;
  std::vector<unsigned> frozen = {};
  /// None of its code had to be generated, and some came from the disk cache.
  bool isCacheHit;
  /// Keeps the machine code mapped.
  std::vector<std::shared_ptr<const void>> code;
};

} // namespace llvmjit
