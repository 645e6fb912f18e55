// What the user's code holds in place of a tensor while it is being recorded.

#include "llvmjit/Record/TracedTensor.h"

namespace llvmjit {

static int64_t pin(const c10::SymInt &number) { return number.guard_int(__FILE__, __LINE__); }

TracedTensor::TracedTensor(at::Tensor tensor, unsigned id, std::weak_ptr<Observer> observer)
    : TensorImpl(tensor.key_set(), tensor.dtype(), tensor.device()), real(std::move(tensor)),
      id(id), observer(std::move(observer)) {
  set_storage_access_should_throw();
  // Only under this policy is the storage offset asked of the subclass.
  set_custom_sizes_strides(SizesStridesPolicy::CustomSizes);
  // Composite operators choose their paths by it, even when gradients are off.
  if (real.requires_grad() && !is_inference())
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
TracedTensor::shallow_copy_and_detach(const c10::VariableVersion &, bool) const {
  std::shared_ptr<Observer> recorder = observer.lock();
  at::Tensor self(c10::intrusive_ptr<TensorImpl>::reclaim_copy(const_cast<TracedTensor *>(this)));
  return (recorder ? recorder->detach(self) : real.variable_data()).getIntrusivePtr();
}

c10::intrusive_ptr<c10::TensorImpl>
TracedTensor::shallow_copy_and_detach(c10::VariableVersion &&version, bool allowChange) const {
  return shallow_copy_and_detach(version, allowChange);
}

void TracedTensor::shallow_copy_from(const c10::intrusive_ptr<TensorImpl> &) {
  TORCH_CHECK(false, "an assignment to `.data` cannot be recorded");
}

} // namespace llvmjit
