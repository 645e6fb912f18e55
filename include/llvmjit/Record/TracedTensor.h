// What the user's code holds in place of a tensor while it is being recorded.
#pragma once

#include <ATen/core/Tensor.h>

namespace llvmjit {

/// Has the symbolic sizes of a graph's tensor, and no storage: code that reaches for the data
/// behind the recorder's back gets an exception, not a value that the graph would then freeze.
class TracedTensor : public c10::TensorImpl {
public:
  /// Tells the recorder of reads that the dispatcher does not see.
  struct Observer {
    virtual ~Observer() = default;
    virtual c10::SymInt storageOffsetOf(unsigned id) = 0;
    /// `.data` and its like.
    virtual at::Tensor detach(const at::Tensor &traced, const c10::VariableVersion &version) = 0;
  };

  TracedTensor(at::Tensor real, unsigned id, std::weak_ptr<Observer> observer);

  /// Null for any other tensor.
  static TracedTensor *of(const at::Tensor &tensor) {
    return dynamic_cast<TracedTensor *>(tensor.unsafeGetTensorImpl());
  }

  /// Composite operators and autocast choose their paths by whether a tensor needs a gradient and
  /// is a leaf. This gives it the answers of `real`.
  void followRealHistory();

  const at::Tensor real;
  /// The graph builder's number for it.
  const unsigned id;
  const std::weak_ptr<Observer> observer;

  c10::intrusive_ptr<TensorImpl> shallow_copy_and_detach(const c10::VariableVersion &,
                                                         bool) const override;
  c10::intrusive_ptr<TensorImpl> shallow_copy_and_detach(c10::VariableVersion &&,
                                                         bool) const override;
  void shallow_copy_from(const c10::intrusive_ptr<TensorImpl> &) override;

protected:
  // Code that cannot take a symbolic number gets today's value, and a guard.
  c10::IntArrayRef sizes_custom() const override;
  c10::IntArrayRef strides_custom() const override;
  int64_t size_custom(int64_t dim) const override;
  int64_t numel_custom() const override;
  int64_t storage_offset_custom() const override;
  c10::SymInt sym_storage_offset_custom() const override;
};

} // namespace llvmjit
