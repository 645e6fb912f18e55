// What one call of a differentiable graph keeps for its backward passes.
#pragma once

#include "llvmjit/Runtime/Differentiable.h"

#include <torch/csrc/autograd/saved_variable.h>

namespace llvmjit {

class Activation {
public:
  using Set = Differentiable::Set;

  /// One run of the autograd engine. Its nodes live as long as it does.
  struct Pass {
    void accumulate(size_t number, at::Tensor term) {
      if (at::Tensor &sum = gradients[number]; term.defined())
        sum = sum.defined() ? sum.add(term) : std::move(term);
    }

    /// By output and by gate. Null for a node that it has not met.
    std::vector<torch::autograd::Node *> outputs, gates;
    /// The outputs whose nodes have run, and those whose whole gradient someone looks at.
    Set hasRun, isObserved;
    /// By gradient.
    Set isWanted;
    /// Those that have arrived and are yet to be propagated.
    std::vector<at::Tensor> tangents;
    /// Results of the backward graph that are yet to be handed on.
    std::vector<at::Tensor> gradients;
    /// A hook may be asked for each tensor only once.
    std::vector<at::Tensor> unpacked;
  };

  /// `results` have no histories yet.
  Activation(std::shared_ptr<const Differentiable> function, const Differentiable::Start &start,
             c10::ArrayRef<c10::IValue> results);

  Pass &currentPass();
  /// Forgets the current pass if nothing in it is waiting.
  void endIfIdle(const Pass &pass);

  /// Raises what eager raises when it reaches the part of `output`.
  void check(unsigned output, const Pass &pass) const;
  /// Turns the tangents of `pass` into gradients. With `spends`, frees what eager would have.
  void propagate(Pass &pass, bool spends);

  const std::shared_ptr<const Differentiable> function;

private:
  static constexpr char modifiedInPlace[] = "one of the variables needed for gradient computation "
                                            "has been modified by an inplace operation: ";

  /// It has no history, so it cannot keep its own node alive.
  struct Kept {
    Kept() = default;
    explicit Kept(at::Tensor data)
        : tensor(std::move(data)), version(versionOf(counterOf(tensor))) {}
    bool hasChanged() const { return versionOf(counterOf(tensor)) != version; }

    at::Tensor tensor;
    uint32_t version = 0;
  };

  JointGraph::Request describe(const Pass &pass) const;
  /// Marks the parts that `pass` has used up, and returns the outputs that have become useless.
  Set spend(const Pass &pass);
  bool isUseless(size_t number, const Set &deadOutputs) const;
  at::Tensor takeSaved(size_t number, Pass &pass, const Set &deadOutputs);
  at::Tensor layOut(unsigned output, const at::Tensor &tangent) const;
  bool runCompiled(Pass &pass, const JointGraph::Request &request, const Set &deadOutputs);
  // Replay.cpp
  void replay(size_t steps, Tape::Values &values) const;
  void runInLibTorch(unsigned output, Pass &pass, const JointGraph::Request &request) const;

  std::vector<int64_t> symbols;
  std::map<unsigned, double> floats;
  mutable std::optional<GeneratorSnapshot> generator;
  /// The inputs as they were, for `runInLibTorch`.
  std::vector<Kept> inputs;
  std::vector<Kept> saved;
  std::vector<torch::autograd::SavedVariable> packed;
  std::vector<std::pair<c10::VariableVersion, uint32_t>> watched;
  Set isSpent;

  std::mutex mutex;
  std::map<int, Pass> passes;
};

} // namespace llvmjit
