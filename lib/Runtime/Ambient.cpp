// Reads and sets LibTorch's thread-local state.

#include "llvmjit/Runtime/Ambient.h"

#include <ATen/PythonTorchFunctionTLS.h>
#include <ATen/SavedTensorHooks.h>
#include <c10/core/DefaultDtype.h>
#include <c10/core/DeviceType.h>
#include <c10/core/GradMode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <torch/csrc/autograd/forward_grad.h>

// From ATen/autocast_mode.h, which includes every operator.
namespace at::autocast {
TORCH_API bool is_autocast_enabled(c10::DeviceType device);
TORCH_API void set_autocast_enabled(c10::DeviceType device, bool enabled);
TORCH_API c10::ScalarType get_autocast_dtype(c10::DeviceType device);
TORCH_API void set_autocast_dtype(c10::DeviceType device, c10::ScalarType type);
} // namespace at::autocast

namespace llvmjit {

using namespace at::autocast;

std::optional<c10::ScalarType> currentAutocast() {
  return is_autocast_enabled(c10::kCPU) ? std::optional(get_autocast_dtype(c10::kCPU))
                                        : std::nullopt;
}

/// Releases with named tensors turn names off during a backward pass. No graph takes such a tensor.
template <typename Key> static c10::DispatchKeySet withoutNames(c10::DispatchKeySet keys) {
  if constexpr (requires { Key::Named; })
    return keys.remove(Key::Named);
  return keys;
}

Ambient Ambient::current() {
  c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
  return {keys.included_,
          withoutNames<c10::DispatchKey>(keys.excluded_),
          c10::get_default_dtype_as_scalartype(),
          currentAutocast(),
          c10::GradMode::is_enabled(),
          at::impl::torch_function_mode_enabled(),
          !at::SavedTensorDefaultHooks::get_tls_state().stack.empty()};
}

const char *Ambient::obstacle() const {
  if (torch::autograd::ForwardADLevel::try_get_by_idx(0))
    return "forward-mode AD is active";
  if (!c10::default_included_set.isSupersetOf(included))
    return "a dispatch mode, a torch.func transform or the JIT tracer is active";
  if (excluded.has(c10::DispatchKey::Python))
    return "Python dispatch is disabled";
  return nullptr;
}

AutocastScope::AutocastScope(std::optional<c10::ScalarType> type)
    : wasEnabled(is_autocast_enabled(c10::kCPU)), previous(get_autocast_dtype(c10::kCPU)) {
  set_autocast_enabled(c10::kCPU, type.has_value());
  set_autocast_dtype(c10::kCPU, type.value_or(previous));
}

AutocastScope::~AutocastScope() {
  set_autocast_enabled(c10::kCPU, wasEnabled);
  set_autocast_dtype(c10::kCPU, previous);
}

} // namespace llvmjit
