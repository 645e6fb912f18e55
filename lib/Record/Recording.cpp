// Tensors entering a recording, and the dispatch mode around a call.

#include "llvmjit/Record/Recording.h"

#include "llvmjit/Record/SymbolicNumber.h"
#include "llvmjit/Runtime/Boxing.h"
#include "llvmjit/Runtime/Nodes.h"

#include <c10/util/ScopeExit.h>
#include <torch/csrc/utils/pybind.h>

namespace py = pybind11;

namespace llvmjit {

Sample::Sample(const at::Tensor &real, unsigned id, Layout layout)
    : id(id), layout(std::move(layout)), observed(observe(real)), keys(real.key_set()),
      type(real.dtype()), version(versionOf(counterOf(real))), tensor(real.getIntrusivePtr()),
      storage(real.storage().getWeakStorageImpl()) {}

void requireOrdinary(const at::Tensor &real) {
  using Key = c10::DispatchKey;
  static const c10::DispatchKeySet ordinary({Key::CPU, Key::ADInplaceOrView, Key::AutogradCPU,
                                             Key::AutocastCPU, Key::Conjugate, Key::Negative});
  if (!real.is_cpu())
    throw Uncompilable("it uses a tensor on the device " + real.device().str());
  if (!ordinary.isSupersetOf(real.key_set()))
    throw Uncompilable("it uses a tensor that is not a plain dense one: " +
                       c10::toString(real.key_set() - ordinary));
}

ObservedTensor observe(const at::Tensor &real) {
  requireOrdinary(real);
  return {real.is_neg() ? DType::Opaque : toDType(real.scalar_type()), real.sizes().vec(),
          real.strides().vec(), real.storage_offset()};
}

void Recording::giveUp(std::string reason) {
  if (!failure)
    failure = std::move(reason);
}

void Recording::attempt(c10::function_ref<void()> body) {
  try {
    if (!failure)
      body();
  } catch (const Uncompilable &error) {
    giveUp(error.what());
  } catch (const std::exception &error) {
    failedInternally = true;
    giveUp(error.what());
  }
}

unsigned Recording::addInput(const at::Tensor &real, const Exprs &sizes, bool stridesVary) {
  unsigned id = builder->addInput(observe(real), sizes, stridesVary);
  signature.inputs.push_back({real.key_set(), real.scalar_type(), real.requires_grad()});
  tape.inputs.push_back(id);
  inputSamples.emplace_back(real, id, builder->layoutOf(id));
  return id;
}

unsigned Recording::idOf(const at::Tensor &tensor) {
  if (const TracedTensor *traced = TracedTensor::of(tensor)) {
    if (traced->observer.lock().get() != this)
      throw Uncompilable("it uses a tensor of another recording");
    auto substitute = substitutes.find(traced->id);
    return substitute == substitutes.end() ? traced->id : substitute->second;
  }
  if (auto found = captured.find(tensor.unsafeGetTensorImpl()); found != captured.end())
    return found->second;
  requireOrdinary(tensor);
  unsigned id = addInput(tensor, {tensor.sizes().begin(), tensor.sizes().end()}, false);
  signature.inputs.back().captured = tensor;
  return captured[tensor.unsafeGetTensorImpl()] = id;
}

c10::SymInt Recording::toSymInt(const Expr &expr) {
  if (std::optional<int64_t> fixed = expr.constant())
    return *fixed;
  return SymbolicNumber(builder, expr).toPython().cast<c10::SymInt>();
}

void Recording::setLayout(TracedTensor &traced, const Layout &layout) {
  c10::SymDimVector sizes, strides;
  for (size_t dim = 0; dim < layout.sizes.size(); ++dim) {
    sizes.push_back(toSymInt(layout.sizes[dim]));
    strides.push_back(toSymInt(layout.strides[dim]));
  }
  traced.set_sizes_and_strides(sizes, strides);
}

at::Tensor Recording::trace(const at::Tensor &real, unsigned id) {
  at::Tensor tensor = at::detail::make_tensor<TracedTensor>(real, id, weak_from_this());
  setLayout(*TracedTensor::of(tensor), builder->layoutOf(id));
  TracedTensor::of(tensor)->followRealHistory();
  return tensor;
}

bool Recording::rollBack(const Checkpoint &checkpoint) {
  if (!builder->rollBack(checkpoint.graph))
    return false;
  tape.steps.erase(tape.steps.begin() + ptrdiff_t(checkpoint.steps), tape.steps.end());
  notes.resize(checkpoint.steps);
  return true;
}

c10::SymInt Recording::storageOffsetOf(unsigned id) {
  py::gil_scoped_acquire gil;
  return toSymInt(builder->storageOffsetOf(id));
}

at::Tensor Recording::detach(const at::Tensor &traced, const c10::VariableVersion &version) {
  if (!isDeriving) {
    at::Tensor alias = traced.detach();
    // A write through `.data` does not count as a new version.
    const TracedTensor *standIn = TracedTensor::of(alias);
    if (standIn && !alias.is_inference() && version.enabled() && version.unique())
      standIn->real.unsafeGetTensorImpl()->set_version_counter(c10::VariableVersion(0));
    return alias;
  }
  const TracedTensor &original = *TracedTensor::of(traced);
  at::Tensor copy =
      at::detail::make_tensor<TracedTensor>(original.real, original.id, original.observer);
  copy.unsafeGetTensorImpl()->set_sizes_and_strides(traced.sym_sizes(), traced.sym_strides());
  if (!copy.is_inference())
    copy.unsafeGetTensorImpl()->set_version_counter(version);
  return copy;
}

static c10::impl::LocalDispatchKeySet withoutAutograd(c10::impl::LocalDispatchKeySet keys) {
  keys.excluded_ = keys.excluded_ | c10::autograd_dispatch_keyset_with_ADInplaceOrView;
  return keys;
}

py::object Recording::callWithMode(py::handle function, const py::tuple &args,
                                   const py::dict &kwargs, c10::impl::LocalDispatchKeySet keys) {
  py::object result;
  runInMode(keys, withoutAutograd(keys), [&] { result = function(*args, **kwargs); });
  return result;
}

void Recording::withMode(bool hidesAutograd, c10::function_ref<void()> body) {
  c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
  runInMode(withoutAutograd(keys), hidesAutograd ? withoutAutograd(keys) : keys, body);
}

void Recording::runInMode(c10::impl::LocalDispatchKeySet real, c10::impl::LocalDispatchKeySet keys,
                          c10::function_ref<void()> body) {
  py::module_ torch = py::module_::import("torch._C");
  c10::impl::LocalDispatchKeySet outer = std::exchange(realKeys, real);
  c10::impl::LocalDispatchKeySet before = c10::impl::tls_local_dispatch_key_set();
  // Not an ExcludeDispatchKeyGuard, which would also undo the call's own changes to the set.
  c10::impl::_force_tls_local_dispatch_key_set(keys);
  torch.attr("_push_on_torch_dispatch_stack")(shared_from_this());
  auto leave = c10::make_scope_exit([&] {
    py::error_scope pending;
    torch.attr("_pop_torch_dispatch_stack")(py::none());
    // What the call itself changed, as by entering autocast, stays changed.
    c10::impl::LocalDispatchKeySet after = c10::impl::tls_local_dispatch_key_set();
    before.excluded_ = before.excluded_ ^ (after.excluded_ ^ keys.excluded_);
    before.included_ = before.included_ ^ (after.included_ ^ keys.included_);
    c10::impl::_force_tls_local_dispatch_key_set(before);
    realKeys = outer;
  });
  body();
}

} // namespace llvmjit
