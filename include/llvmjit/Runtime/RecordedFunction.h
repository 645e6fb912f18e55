// An executable as a function of Python values.
#pragma once

#include "llvmjit/Runtime/Executable.h"

#include <pybind11/pybind11.h>

namespace llvmjit {

class Differentiable;

/// A larger integer argument is a constant, so that sums of symbols cannot overflow.
constexpr int maxIntegerBits = 56;

/// Every method needs the GIL.
struct RecordedFunction {
  enum class Kind : uint8_t { Tensor, Integer, Real, Constant };
  struct Parameter {
    Kind kind;
    pybind11::object constant = {};
  };
  /// A result of the executable or, if there is none, a constant.
  struct Output {
    std::optional<size_t> result;
    pybind11::object constant;
  };

  enum class Outcome : uint8_t {
    Done,
    /// It was not made for such arguments.
    Mismatch,
    /// Eager raises on these arguments.
    Raises,
    /// An argument that is written shares memory with another.
    Overlap,
  };

  /// Appends the outputs to `results`. Unless the outcome is Done, nothing has changed. The caller
  /// keeps the arguments alive, since the GIL may be released.
  Outcome run(c10::ArrayRef<PyObject *> args,
              c10::SmallVectorImpl<pybind11::object> &results) const;

  /// Adds this graph to the process's statistics.
  void count() const;

  std::vector<Parameter> parameters;
  std::vector<Output> outputs;
  std::unique_ptr<const Executable> executable;
  /// Null unless it needs gradients.
  std::shared_ptr<const Differentiable> differentiable = nullptr;
  /// The tensor arguments that eager writes without counting a new version, as it does the
  /// statistics of a batch norm.
  std::vector<unsigned> writtenQuietly = {};
  /// It runs operators. Otherwise it only computes with sizes and numbers, and is not counted.
  bool isGraph = true;
};

} // namespace llvmjit
