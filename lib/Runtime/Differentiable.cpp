// Compiles and runs backward graphs.

#include "llvmjit/Runtime/Differentiable.h"

#include "llvmjit/Import/GraphBuilder.h"
#include "llvmjit/Runtime/Frame.h"
#include "llvmjit/Runtime/Stats.h"

#include <ATen/EmptyTensor.h>
#include <pybind11/pybind11.h>
#include <torch/library.h>

namespace py = pybind11;

namespace llvmjit {

/// Backward graphs of one forward graph, before further kinds of backward pass run uncompiled.
static constexpr size_t maxVariants = 32;

/// What the backward graph that this thread is starting will take.
static thread_local std::vector<at::Tensor> handedOver;

TORCH_LIBRARY_FRAGMENT(llvmjit, library) {
  library.def(takeSavedOperator, [] { return std::exchange(handedOver, {}); });
}

std::shared_ptr<const CompiledGraph> Differentiable::compileForward(Listings *listings) {
  std::shared_ptr<const CompiledGraph> graph = joint->compileForward(listings);
  resultCount = graph->plan.results.size();
  if (listings && !gradients.empty()) {
    Set wanted(gradients.size(), true);
    wanted.resize(gradients.size() + outputs.size());
    joint->compileBackward({Set(outputs.size(), true), Set(outputs.size()), wanted}, listings);
  }
  return graph;
}

std::unique_ptr<const Differentiable::Backward>
Differentiable::compile(const JointGraph::Request &request) const {
  JointGraph::Backward compiled = joint->compileBackward(request, nullptr);
  Signature signature{Ambient::current()};
  c10::DispatchKeySet keys = at::detail::empty_cpu({0}, c10::kFloat).key_set();
  for (size_t output = 0; output < outputs.size(); ++output)
    if (request.given[output])
      signature.inputs.push_back({keys, outputs[output].type, false});
  for (unsigned symbol = 0; symbol < symbols.size(); ++symbol)
    signature.integers.push_back(Expr::integer(symbol));
  signature.symbolCount = symbolCount;
  signature.objects = tape.objects;
  signature.resultIsView.resize(compiled.graph->plan.results.size());
  return std::make_unique<Backward>(
      Backward{{compiled.graph, std::move(signature)}, std::move(compiled.saved)});
}

// No thread takes the mutex while it holds the GIL.
const Differentiable::Backward *
Differentiable::findBackward(const JointGraph::Request &request) const {
  Ambient ambient = Ambient::current();
  std::unique_lock lock(mutex);
  for (const Variant &variant : variants)
    if (variant.request == request && variant.ambient == ambient)
      return variant.backward.get();
  if (variants.size() == maxVariants || ambient.obstacle())
    return nullptr;
  Variant &variant = variants.emplace_back(Variant{request, ambient, nullptr});
  std::string fault;
  try {
    variant.backward = compile(request);
  } catch (const Uncompilable &) {
    return nullptr;
  } catch (const std::runtime_error &error) {
    fault = error.what();
  }
  const Backward *backward = variant.backward.get();
  lock.unlock();
  py::gil_scoped_acquire gil;
  if (backward)
    Stats::get().countGraph(backward->executable.compiled());
  else
    py::module_::import("llvmjit._errors").attr("warn_of_internal_error")("backward: " + fault);
  return backward;
}

std::optional<std::vector<at::Tensor>> Differentiable::run(const Backward &backward,
                                                           c10::ArrayRef<at::Tensor> tangents,
                                                           std::vector<at::Tensor> saved,
                                                           c10::ArrayRef<int64_t> symbols) {
  c10::SmallVector<const at::Tensor *, 4> arguments;
  for (const at::Tensor &tangent : tangents)
    arguments.push_back(&tangent);
  Frame frame(backward.executable);
  if (frame.bind(arguments, symbols) != Frame::Fit::Yes)
    return std::nullopt;
  handedOver = std::move(saved);
  Status status = frame.run();
  handedOver.clear();
  if (status != Status::Done)
    return std::nullopt;
  Stats::get().countRun();

  // Autograd keeps a tensor that nothing else refers to as `.grad`, so no two may share memory.
  const Argument::List &results = backward.executable.plan().results;
  std::vector<at::Tensor> gradients;
  c10::SmallVector<uint32_t, 64> firstInSlot(backward.executable.plan().slots.size());
  for (size_t number = 0; number < results.size(); ++number) {
    uint32_t &first = firstInSlot[*tensorIdOf(results[number])];
    if (first && results[first - 1] == results[number]) {
      gradients.push_back(gradients[first - 1]);
      continue;
    }
    at::Tensor gradient = frame.result(number).toTensor();
    gradients.push_back(first ? gradient.clone() : std::move(gradient));
    first = first ? first : number + 1;
  }
  return gradients;
}

} // namespace llvmjit
