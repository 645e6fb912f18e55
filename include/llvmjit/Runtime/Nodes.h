// Autograd's nodes and version counters, alike in every release of LibTorch.
#pragma once

#include <torch/csrc/autograd/function.h>

namespace llvmjit {

/// A shared pointer or an intrusive one.
using NodePointer = decltype(torch::autograd::Edge::function);

template <typename T, typename... Args> NodePointer makeNode(Args &&...args) {
  if constexpr (std::is_base_of_v<c10::intrusive_ptr_target, T>)
    return c10::make_intrusive<T>(std::forward<Args>(args)...);
  else
    return std::shared_ptr<T>(new T(std::forward<Args>(args)...),
                              [](T *node) { deleteNode(node); });
}

/// A node with no edges. It runs as soon as it can, as `AccumulateGrad` does.
struct DeadEnd : torch::autograd::Node {
  DeadEnd() : Node(UINT64_MAX) {}
  torch::autograd::variable_list apply(torch::autograd::variable_list &&) override { return {}; }
};

/// 0 for an inference tensor, which has none.
inline uint32_t versionOf(const c10::VariableVersion &counter) {
  return counter.enabled() ? counter.current_version() : 0;
}
inline const c10::VariableVersion &counterOf(const at::Tensor &tensor) {
  return tensor.unsafeGetTensorImpl()->version_counter();
}

} // namespace llvmjit
