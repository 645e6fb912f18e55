// Dispatches the tape through autograd.

#include "Shadows.h"

#include "llvmjit/Record/SymbolicNumber.h"
#include "llvmjit/Runtime/Boxing.h"

#include <ATen/EmptyTensor.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/jit/python/pybind_utils.h>

namespace py = pybind11;
namespace autograd = torch::autograd;

namespace llvmjit {

Shadows::Shadows(Recording &recording) : recording(recording) {
  recording.isDeriving = true;
  for (size_t input = 0; input < recording.inputSamples.size(); ++input) {
    const Sample &sample = recording.inputSamples[input];
    const at::Tensor &shadow = tensors[sample.id] = recording.trace(makeReal(sample), sample.id);
    NodePointer &sink = sinks.emplace_back();
    if (!recording.signature.inputs[input].requiresGrad || shadow.is_inference())
      continue;
    sink = makeNode<DeadEnd>();
    autograd::impl::set_gradient_edge(shadow, {sink, sink->add_input_metadata(shadow)});
  }
}

Shadows::~Shadows() { recording.isDeriving = false; }

// Formulas read the values that eager has saved, and only the sizes of any other.
at::Tensor Shadows::makeReal(const Sample &sample) {
  const ObservedTensor &observed = sample.observed;
  size_t bytes = at::detail::computeStorageNbytes(observed.sizes, observed.strides,
                                                  sample.type.itemsize(), observed.storageOffset);
  c10::Storage storage(sample.storage.lock());
  if (!storage || storage.nbytes() < bytes) {
    // Pages that are never written take no memory.
    if (!zeros || zeros.nbytes() < bytes) {
      void *data = std::calloc(bytes + 1, 1);
      if (!data)
        throw Uncompilable("there is no memory to derive its gradients");
      zeros = c10::Storage(c10::Storage::use_byte_size_t(), bytes,
                           c10::DataPtr(data, data, std::free, c10::kCPU));
    }
    storage = zeros;
  }
  at::Tensor real = at::detail::make_tensor<c10::TensorImpl>(
      c10::TensorImpl::VIEW, std::move(storage), sample.keys, sample.type);
  real.unsafeGetTensorImpl()->set_sizes_and_strides(observed.sizes, observed.strides,
                                                    observed.storageOffset);
  return real;
}

at::Tensor Shadows::addInput(const Layout &layout, c10::ScalarType type) {
  GraphBuilder &builder = *recording.builder;
  Sample sample(at::Tensor(at::detail::empty_cpu({0}, type)),
                builder.addInput(toDType(type), layout), layout);
  sample.observed.sizes = sample.observed.strides = {};
  for (size_t dim = 0; dim < layout.sizes.size(); ++dim) {
    sample.observed.sizes.push_back(builder.sizes().hint(layout.sizes[dim]));
    sample.observed.strides.push_back(builder.sizes().hint(layout.strides[dim]));
  }
  return recording.trace(makeReal(sample), sample.id);
}

at::Tensor Shadows::withoutElements(const at::Tensor &traced) {
  unsigned id = recording.idOf(traced);
  if (!TracedTensor::of(traced))
    return traced;
  Sample sample(TracedTensor::of(traced)->real, id, {});
  sample.storage.reset();
  return recording.trace(makeReal(sample), id);
}

c10::IValue Shadows::boxArgument(const Argument &argument, const c10::TypePtr &type) const {
  auto toNumber = [&](const Argument &leaf) {
    if (const auto *integer = leaf.getIf<Expr>())
      return SymbolicNumber(recording.builder, *integer).toPython();
    double now = recording.floats.at(leaf.getIf<FloatRef>()->id);
    return SymbolicNumber(recording.builder, SymbolicNumber::Real{leaf, now, {{leaf, now}}})
        .toPython();
  };
  if (type->kind() == c10::TypeKind::TensorType &&
      (argument.getIf<Expr>() || argument.getIf<FloatRef>())) {
    torch::jit::ToIValueAllowNumbersAsTensors allowed(true);
    return torch::jit::toIValue(toNumber(argument), type);
  }
  return box(argument, type, [&](const Argument &leaf) -> c10::IValue {
    if (const auto *tensor = leaf.getIf<TensorRef>())
      return tensors.at(tensor->id);
    if (const auto *object = leaf.getIf<ObjectRef>())
      return recording.signature.objects[object->id];
    return torch::jit::toIValue(toNumber(leaf), c10::NumberType::get());
  });
}

c10::IValue Shadows::makeResult(const Argument &result, const Recording::Note &note) {
  if (const auto *list = result.getIf<Argument::List>()) {
    std::vector<at::Tensor> elements;
    for (const Argument &element : *list)
      elements.push_back(makeResult(element, note).toTensor());
    return elements;
  }
  if (result.isNone())
    return at::Tensor();
  const Sample &sample = *std::ranges::find(note.results, *tensorIdOf(result), &Sample::id);
  auto known = tensors.find(sample.id);
  at::Tensor shadow = known != tensors.end()
                          ? known->second
                          : at::detail::make_tensor<TracedTensor>(makeReal(sample), sample.id,
                                                                  recording.weak_from_this());
  // An operator may change a tensor's sizes in place.
  TracedTensor &traced = *TracedTensor::of(shadow);
  traced.real.unsafeGetTensorImpl()->set_sizes_and_strides(
      sample.observed.sizes, sample.observed.strides, sample.observed.storageOffset);
  recording.setLayout(traced, sample.layout);
  return shadow;
}

std::vector<c10::IValue> Shadows::makeResults(size_t step) {
  std::vector<c10::IValue> results;
  for (const Argument &result : recording.tape.steps[step].results)
    results.push_back(makeResult(result, recording.notes[step]));
  return results;
}

void Shadows::dispatch(size_t number) {
  // What autograd runs besides the step, such as the copy of an operand, is added to the tape.
  Tape::Step step = recording.tape.steps[number];
  std::vector<c10::IValue> stack;
  for (const Argument &argument : step.arguments)
    stack.push_back(boxArgument(argument, step.op.schema().arguments()[stack.size()].real_type()));
  recording.substitutes = recording.notes[number].oldValues;
  bool isAnswered = false;
  recording.answer = [&](const c10::OperatorHandle &op) -> std::optional<py::object> {
    if (op != step.op || std::exchange(isAnswered, true))
      return std::nullopt;
    recording.substitutes.clear();
    return torch::jit::createPyObjectForStack(makeResults(number));
  };
  auto forget = c10::make_scope_exit([&] { recording.answer = nullptr; });
  c10::AutoGradMode gradMode(step.gradEnabled);
  step.op.callBoxed(stack);
  // Autograd does all that there is to `detach_` itself.
  if ((!isAnswered && step.op.schema().name() != "aten::detach_") || recording.failure)
    throw Uncompilable("autograd does not treat " + step.op.schema().name() + " as one operator");
  Tape::store(step, stack, tensors);
}

void Shadows::replay() {
  py::module_ hooks = py::module_::import("torch._C._autograd");
  auto pack = [this](const at::Tensor &tensor) {
    packed.push_back({tensor, versionOf(counterOf(tensor))});
    return packed.size() - 1;
  };
  auto unpack = [this](size_t number) {
    Packed &entry = packed[number];
    if (!entry.unpacked.defined()) {
      Layout layout = recording.builder->layoutOf(recording.idOf(entry.tensor));
      layout.offset = 0;
      entry.unpacked = addInput(layout, entry.tensor.scalar_type());
    }
    return entry.unpacked;
  };
  bool packs = recording.signature.ambient.packsSavedTensors;
  if (packs)
    hooks.attr("_push_saved_tensors_default_hooks")(py::cpp_function(pack),
                                                    py::cpp_function(unpack));
  auto leave = c10::make_scope_exit([&] {
    py::error_scope pending;
    if (packs)
      hooks.attr("_pop_saved_tensors_default_hooks")();
  });

  for (size_t step = 0, count = recording.tape.steps.size(); step < count; ++step) {
    if (recording.notes[step].concernsAutograd) {
      dispatch(step);
      continue;
    }
    Tape::store(recording.tape.steps[step], makeResults(step), tensors);
    for (unsigned id : recording.notes[step].written)
      tensors.at(id).unsafeGetTensorImpl()->bump_version();
  }
  for (const Packed &entry : packed)
    if (versionOf(counterOf(entry.tensor)) != entry.version || entry.tensor.is_conj() ||
        entry.tensor.is_neg())
      throw Uncompilable("a hook is given a saved tensor that changes afterwards, or a lazy view");
}

} // namespace llvmjit
