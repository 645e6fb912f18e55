// Runs PyTorch code for real, and builds the graph of what it ran.
//
// The code is given traced tensors and symbolic numbers. A dispatch mode sees each operator, runs
// it on the real tensors exactly as eager would, and shows it to the graph builder. If the builder
// gives up, the operators go on running, so no work is ever done twice. Every method needs the GIL.
#pragma once

#include "llvmjit/Import/GraphBuilder.h"
#include "llvmjit/Runtime/RecordedFunction.h"

namespace llvmjit {

class Recording;

class Recorder {
public:
  /// Defines the Python classes of the recorder and of what it hands out.
  static void bind(pybind11::module_ &module);

  explicit Recorder(GraphBuilder::Options options = {});

  /// What may change in an argument from call to call.
  /// First, a name for each size of a tensor, or one for an integer, that may change; equal names
  /// are expected to mean equal values. Second, whether a tensor's strides may change by
  /// themselves.
  using Variation = std::pair<std::vector<std::optional<std::string>>, bool>;

  // Each of these adds parameters to the function being recorded, and returns their stand-ins.
  pybind11::object addTensor(pybind11::handle tensor, const Variation &variation);
  pybind11::object addInteger(int64_t value, const std::string &name);
  pybind11::object addReal(double value);
  pybind11::list addArguments(const pybind11::tuple &args,
                              const std::vector<Variation> &variations);

  /// Calls `function` and records it. `isEffectless` says that it may return None without running
  /// an operator, which would otherwise mean that it did something the graph will not repeat.
  pybind11::object call(pybind11::handle function, const pybind11::tuple &args,
                        const pybind11::dict &kwargs, const std::string &file, unsigned line,
                        bool isEffectless);

  /// `value` with every stand-in in it replaced by what it stands for.
  pybind11::object unwrap(pybind11::handle value) const;

  /// Compiles the graph that returns `outputs`. Returns null if there is a `failure`.
  std::shared_ptr<RecordedFunction> finish(const pybind11::sequence &outputs,
                                           Listings *listings = nullptr);

  /// Why the graph was given up, once it has been.
  const std::optional<std::string> &failure() const;
  /// Whether that was a fault of the compiler.
  bool failedInternally() const;

  const std::shared_ptr<Recording> recording;

private:
  std::vector<RecordedFunction::Parameter> parameters;
  std::map<std::string, Expr> namedSymbols;
};

} // namespace llvmjit
