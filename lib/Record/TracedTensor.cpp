// What the user's code holds in place of a tensor while it is being recorded.

#include "llvmjit/Record/TracedTensor.h"

#include "llvmjit/Runtime/Nodes.h"

namespace llvmjit {

static int64_t pin(const c10::SymInt &number) { return number.guard_int(__FILE__, __LINE__); }

TracedTensor::TracedTensor(at::Tensor tensor, unsigned id, std::weak_ptr<Observer> observer)
    : TensorImpl(tensor.key_set(), tensor.dtype(), tensor.device()), real(std::move(tensor)),
      id(id), observer(std::move(observer)) {
  set_storage_access_should_throw();
  // Only under this policy is the storage offset asked of the subclass.
  set_custom_sizes_strides(SizesStridesPolicy::CustomSizes);
}

void TracedTensor::followRealHistory() {
  if (!real.requires_grad() || is_inference())
    return;
  at::Tensor self(c10::intrusive_ptr<TensorImpl>::unsafe_reclaim_from_nonowning(this));
  if (torch::autograd::impl::grad_fn_unsafe(real))
    torch::autograd::impl::set_gradient_edge(self, {makeNode<DeadEnd>(), 0});
  else
    set_requires_grad(true);
}

c10::IntArrayRef TracedTensor::sizes_custom() const {
  std::ranges::for_each(sym_sizes(), pin);
  return real.sizes();
}

c10::IntArrayRef TracedTensor::strides_custom() const {
  std::ranges::for_each(sym_strides(), pin);
  return real.strides();
}

int64_t TracedTensor::size_custom(int64_t dim) const { return pin(sym_size(dim)); }

int64_t TracedTensor::numel_custom() const { return pin(sym_numel()); }

int64_t TracedTensor::storage_offset_custom() const { return pin(sym_storage_offset_custom()); }

c10::SymInt TracedTensor::sym_storage_offset_custom() const {
  std::shared_ptr<Observer> recorder = observer.lock();
  return recorder ? recorder->storageOffsetOf(id) : real.storage_offset();
}

c10::intrusive_ptr<c10::TensorImpl>
TracedTensor::shallow_copy_and_detach(const c10::VariableVersion &version, bool) const {
  std::shared_ptr<Observer> recorder = observer.lock();
  at::Tensor self(c10::intrusive_ptr<TensorImpl>::reclaim_copy(const_cast<TracedTensor *>(this)));
  return (recorder ? recorder->detach(self, version) : real.variable_data()).getIntrusivePtr();
}

c10::intrusive_ptr<c10::TensorImpl>
TracedTensor::shallow_copy_and_detach(c10::VariableVersion &&version, bool allowChange) const {
  return shallow_copy_and_detach(version, allowChange);
}

void TracedTensor::shallow_copy_from(const c10::intrusive_ptr<TensorImpl> &) {
  TORCH_CHECK(false, "an assignment to `.data` cannot be recorded");
}

} // namespace llvmjit
