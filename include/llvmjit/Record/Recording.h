// The state of one recording, and the dispatch mode that adds operators to it.
#pragma once

#include "llvmjit/Import/GraphBuilder.h"
#include "llvmjit/Record/TracedTensor.h"
#include "llvmjit/Runtime/Executable.h"
#include "llvmjit/Runtime/Tape.h"

#include <pybind11/pybind11.h>

namespace llvmjit {

/// A real tensor as it once was. It keeps no memory alive.
struct Sample {
  Sample(const at::Tensor &real, unsigned id, Layout layout);

  unsigned id;
  Layout layout;
  ObservedTensor observed;
  c10::DispatchKeySet keys;
  caffe2::TypeMeta type;
  uint32_t version;
  c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl> tensor;
  c10::weak_intrusive_ptr<c10::StorageImpl> storage;
};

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
  /// The same, for what autograd itself runs. The real operators then know nothing of it.
  void withMode(bool hidesAutograd, c10::function_ref<void()> body);

  /// Makes `real` an input. Throws Uncompilable.
  unsigned addInput(const at::Tensor &real, const Exprs &sizes, bool stridesVary);
  /// The builder's number for a tensor. One that is not traced becomes an input that the graph
  /// keeps. Throws Uncompilable.
  unsigned idOf(const at::Tensor &tensor);
  at::Tensor trace(const at::Tensor &real, unsigned id);
  void setLayout(TracedTensor &traced, const Layout &layout);

  struct Checkpoint {
    GraphBuilder::Checkpoint graph;
    size_t steps;
  };
  Checkpoint checkpoint() const { return {builder->checkpoint(), tape.steps.size()}; }
  /// As `GraphBuilder::rollBack`.
  bool rollBack(const Checkpoint &checkpoint);

  /// Runs `body` unless the graph has been given up, and gives it up if `body` throws.
  void attempt(c10::function_ref<void()> body);
  void giveUp(std::string reason);

  c10::SymInt storageOffsetOf(unsigned id) override;
  at::Tensor detach(const at::Tensor &traced, const c10::VariableVersion &version) override;

  std::shared_ptr<GraphBuilder> builder;
  /// A graph that may be rerun cannot hold an operator that must run exactly once.
  const bool refusesEffects;
  Signature signature{Ambient::current()};
  std::optional<std::string> failure;
  bool failedInternally = false, metEffects = false;
  /// Operators seen, and those of them that changed a tensor or did something else irreversible.
  size_t opCount = 0, effectCount = 0;
  /// The last exception came from a real operator, so eager raises it too.
  bool realOpThrew = false;

  /// What it takes to show a step of the tape to autograd again.
  struct Note {
    std::vector<Sample> results;
    std::vector<unsigned> written = {};
    /// If it tracks gradients, a snapshot from before it ran of each tensor that it writes.
    std::map<unsigned, unsigned> oldValues = {};
    bool tracksGradients = false, hasEffects = false;
    /// It tracks gradients or makes a view.
    bool concernsAutograd = false;
  };
  Tape tape;
  /// By step, and by input.
  std::vector<Note> notes;
  std::vector<Sample> inputSamples;
  /// The value now of each FloatRef on the tape.
  std::map<unsigned, double> floats;

  // While the backward graph is derived.
  bool isDeriving = false;
  /// If it has results for an operator, that operator is neither run nor recorded.
  std::function<std::optional<pybind11::object>(const c10::OperatorHandle &)> answer;
  /// Tensors that are read in place of others.
  std::map<unsigned, unsigned> substitutes;

private:
  class Invocation;

  void runInMode(c10::impl::LocalDispatchKeySet real, c10::impl::LocalDispatchKeySet keys,
                 c10::function_ref<void()> body);
  c10::SymInt toSymInt(const Expr &expr);

  c10::impl::LocalDispatchKeySet realKeys = c10::impl::tls_local_dispatch_key_set();
  std::map<c10::TensorImpl *, unsigned> captured;
};

ObservedTensor observe(const at::Tensor &real);
/// Whether generated code and library calls can take `real` at all. Throws Uncompilable if not.
void requireOrdinary(const at::Tensor &real);

} // namespace llvmjit
