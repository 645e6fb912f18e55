// The operators that a recording ran, as LibTorch can run them again.
#pragma once

#include "llvmjit/Support/Tensor.h"

#include <ATen/core/Generator.h>
#include <ATen/core/dispatch/Dispatcher.h>

namespace llvmjit {

/// Tensors have the graph builder's numbers.
struct Tape {
  struct Step {
    c10::OperatorHandle op;
    Argument::List arguments;
    /// One for each result of the schema: a tensor, None, or a list of these.
    Argument::List results;
    std::optional<DType> autocast;
    bool gradEnabled;
  };

  using Tensors = std::unordered_map<unsigned, at::Tensor>;

  /// The tensors and numbers of one call.
  struct Values {
    Tensors tensors;
    const std::vector<int64_t> &symbols;
    const std::map<unsigned, double> &floats;
  };

  /// Runs `step` as eager did, autograd included, and adds its results to `values`.
  void run(const Step &step, Values &values) const;
  /// Adds to `tensors` what `step` has returned.
  static void store(const Step &step, c10::ArrayRef<c10::IValue> results, Tensors &tensors);

  std::vector<Step> steps;
  /// The tensor that each input of the graph is.
  std::vector<unsigned> inputs;
  /// What each ObjectRef stands for.
  std::vector<c10::IValue> objects;
};

/// Restores the default generator on request, so that random operators can be run again.
class GeneratorSnapshot {
public:
  GeneratorSnapshot();
  void restore();

private:
  at::Generator generator;
  at::Tensor state;
};

} // namespace llvmjit
