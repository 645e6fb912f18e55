// The state of one recording, and the dispatch mode that adds operators to it.
#pragma once

#include "llvmjit/Import/GraphBuilder.h"
#include "llvmjit/Record/TracedTensor.h"
#include "llvmjit/Runtime/Executable.h"

#include <pybind11/pybind11.h>

namespace llvmjit {

class Recording : public TracedTensor::Observer, public std::enable_shared_from_this<Recording> {
public:
  explicit Recording(GraphBuilder::Options options)
      : builder(std::make_shared<GraphBuilder>(options)), refusesEffects(options.rerunsOnError) {}

  /// `__torch_dispatch__`.
  pybind11::object dispatch(pybind11::handle overload, const pybind11::tuple &args,
                            const pybind11::dict &kwargs);

  /// Calls `function` with this as the dispatch mode. Operators reach the mode undecomposed, and
  /// run for real under `realKeys`.
  pybind11::object callWithMode(pybind11::handle function, const pybind11::tuple &args,
                                const pybind11::dict &kwargs, c10::impl::LocalDispatchKeySet keys);

  /// Makes `real` an input. Throws Uncompilable.
  unsigned addInput(const at::Tensor &real, const Exprs &sizes, bool stridesVary);
  /// The builder's number for a tensor. One that is not traced becomes an input that the graph
  /// keeps. Throws Uncompilable.
  unsigned idOf(const at::Tensor &tensor);
  at::Tensor trace(const at::Tensor &real, unsigned id);

  /// Runs `body` unless the graph has been given up, and gives it up if `body` throws.
  void attempt(c10::function_ref<void()> body);
  void giveUp(std::string reason);

  c10::SymInt storageOffsetOf(unsigned id) override;
  at::Tensor detach(const at::Tensor &traced) override;

  std::shared_ptr<GraphBuilder> builder;
  /// A graph that may be rerun cannot hold an operator that must run exactly once.
  const bool refusesEffects;
  Signature signature{Ambient::current()};
  std::optional<std::string> failure;
  bool failedInternally = false, needsGradients = false, metEffects = false;
  /// Operators seen, and those of them that changed a tensor or did something else irreversible.
  size_t opCount = 0, effectCount = 0;
  /// The last exception came from a real operator, so eager raises it too.
  bool realOpThrew = false;

private:
  class Invocation;

  void setLayout(TracedTensor &traced);
  c10::SymInt toSymInt(const Expr &expr);

  c10::impl::LocalDispatchKeySet realKeys = c10::impl::tls_local_dispatch_key_set();
  std::map<c10::TensorImpl *, unsigned> captured;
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

ObservedTensor observe(const at::Tensor &real);
/// Whether generated code and library calls can take `real` at all. Throws Uncompilable if not.
void requireOrdinary(const at::Tensor &real);

} // namespace llvmjit
