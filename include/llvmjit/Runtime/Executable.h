// A compiled graph, bound to LibTorch. It is immutable, so any number of threads may run it.
#pragma once

#include "llvmjit/Jit/CompiledGraph.h"
#include "llvmjit/Runtime/Ambient.h"
#include "llvmjit/Runtime/FoldedWeights.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/SmallVector.h>

namespace llvmjit {

/// What a graph assumes of a call, besides the layouts of its inputs and its own guards.
struct Signature {
  struct Input {
    c10::DispatchKeySet keys;
    c10::ScalarType type;
    bool requiresGrad;
    bool isWritten = false;
    std::optional<int64_t> storageOffset = std::nullopt;
    /// A tensor that the graph keeps, such as a literal. The caller passes only the others.
    at::Tensor captured = {};
  };

  Ambient ambient;
  std::vector<Input> inputs;
  /// The caller's integers. A symbol is bound by the first size, stride or integer that it is.
  Exprs integers;
  size_t symbolCount = 0;
  /// What each ObjectRef stands for.
  std::vector<c10::IValue> objects;
  /// For each result: whether eager returned a tensor that autograd knows as a view.
  std::vector<bool> resultIsView;
  bool usesGenerator = false;
  /// If the graph writes no input, any exception is to be raised by a rerun.
  bool rerunsOnError = false;
};

class Executable {
public:
  Executable(std::shared_ptr<const CompiledGraph> graph, Signature signature);

  const CompiledGraph &compiled() const { return *graph; }
  const GraphPlan &plan() const { return graph->plan; }

private:
  friend class Frame;

  /// A layout, with its numbers at hand if none is symbolic.
  struct Geometry {
    explicit Geometry(const GraphPlan::Slot &slot);

    const Layout &layout;
    bool isStatic;
    c10::SmallVector<int64_t, 5> sizes, strides;
    size_t bytes = 0;
  };

  struct Call {
    const CallSite &site;
    c10::OperatorHandle op;
    /// The arguments, boxed, but for those listed as varying.
    std::vector<c10::IValue> stack;
    std::vector<size_t> varying;
  };

  /// Where a symbol first appears among the inputs.
  struct Binding {
    unsigned symbol, input, dim;
    bool isStride;
  };

  std::shared_ptr<const CompiledGraph> graph;
  Signature signature;
  std::vector<Geometry> slots;
  std::vector<Call> calls;
  std::vector<Binding> bindings;
  std::vector<std::pair<unsigned, unsigned>> integerBindings;
  /// Null unless the graph has a folder.
  std::unique_ptr<FoldedWeights> folded;
  bool writesInputs = false, returnsViews = false;
};

} // namespace llvmjit
