// Checks a call's arguments against what a graph was recorded for.

#include "llvmjit/Runtime/Frame.h"

#include <torch/csrc/autograd/variable.h>

namespace llvmjit {

/// For so few elements, a call of memcmp costs more than the comparison.
static bool areEqual(c10::IntArrayRef a, c10::IntArrayRef b) {
  int64_t differences = a.size() != b.size();
  for (size_t i = 0; !differences && i < a.size(); ++i)
    differences = a[i] ^ b[i];
  return !differences;
}

Frame::Dims Frame::evaluate(const Exprs &exprs) const {
  Dims values;
  for (const Expr &expr : exprs)
    values.push_back(expr.evaluate(symbols.data()));
  return values;
}

bool Frame::hasSizes(const at::Tensor &tensor, unsigned slot) const {
  const Executable::Geometry &expected = executable.slots[slot];
  return expected.isStatic ? areEqual(tensor.sizes(), expected.sizes)
                           : areEqual(tensor.sizes(), evaluate(expected.layout.sizes));
}

bool Frame::hasStrides(const at::Tensor &tensor, unsigned slot) const {
  const Executable::Geometry &expected = executable.slots[slot];
  c10::IntArrayRef sizes = tensor.sizes(), strides = tensor.strides();
  if (expected.isStatic && areEqual(strides, expected.strides))
    return true;
  for (size_t dim = 0; dim < sizes.size(); ++dim)
    if (sizes[dim] > 1 && strides[dim] != expected.layout.strides[dim].evaluate(symbols.data()))
      return tensor.numel() == 0;
  return true;
}

/// A tensor with a tangent, for forward-mode AD, never fits.
static bool hasAutogradState(const at::Tensor &tensor, bool requiresGrad) {
  auto *state =
      static_cast<torch::autograd::AutogradMeta *>(tensor.unsafeGetTensorImpl()->autograd_meta());
  if (!state)
    return !requiresGrad;
  bool mayHaveTangent = state->fw_grad_ || state->is_view_;
  return (state->requires_grad_ || state->requires_grad()) == requiresGrad &&
         !(mayHaveTangent && tensor._fw_grad(0).defined());
}

Frame::Fit Frame::bind(c10::ArrayRef<const at::Tensor *> tensors, c10::ArrayRef<int64_t> integers) {
  const Signature &signature = executable.signature;
  if (signature.ambient != Ambient::current())
    return Fit::No;
  const at::Tensor *const *next = tensors.begin();
  inputs.reserve(signature.inputs.size());
  for (const Signature::Input &input : signature.inputs) {
    const at::Tensor &tensor = input.captured.defined() ? input.captured : **next++;
    if (tensor.key_set() != input.keys || tensor.scalar_type() != input.type ||
        !hasAutogradState(tensor, input.requiresGrad) ||
        size_t(tensor.dim()) != executable.slots[inputs.size()].sizes.size() ||
        (input.storageOffset && tensor.storage_offset() != *input.storageOffset))
      return Fit::No;
    inputs.push_back(&tensor);
  }

  symbols.resize(signature.symbolCount);
  for (const Executable::Binding &binding : executable.bindings) {
    const at::Tensor &tensor = *inputs[binding.input];
    int64_t value = (binding.isStride ? tensor.strides() : tensor.sizes())[binding.dim];
    if (value < 2)
      return Fit::No;
    symbols[binding.symbol] = value;
  }
  for (auto [symbol, number] : executable.integerBindings)
    symbols[symbol] = integers[number];
  for (size_t number = 0; number < integers.size(); ++number)
    if (signature.integers[number].evaluate(symbols.data()) != integers[number])
      return Fit::No;

  data.resize_for_overwrite(executable.slots.size());
  for (unsigned slot = 0; slot < inputs.size(); ++slot) {
    const at::Tensor &tensor = *inputs[slot];
    // A storage can be freed under its tensors, as FSDP does.
    if (!hasSizes(tensor, slot) || !hasStrides(tensor, slot) ||
        (tensor.numel() && !tensor.storage().nbytes()))
      return Fit::No;
    if (signature.inputs[slot].isWritten)
      tensor.mutable_data_ptr(); // Ends copy-on-write sharing, which moves the data.
  }
  for (unsigned slot = 0; slot < inputs.size(); ++slot)
    data[slot] = const_cast<void *>(inputs[slot]->const_data_ptr());
  owned.resize(executable.slots.size() - inputs.size());
  return executable.writesInputs && inputsOverlap() ? Fit::Overlap : Fit::Yes;
}

bool Frame::inputsOverlap() const {
  struct Span {
    uintptr_t begin, end;
    bool isWritten;
  };
  c10::SmallVector<Span, 16> spans;
  for (unsigned slot = 0; slot < inputs.size(); ++slot) {
    const at::Tensor &tensor = *inputs[slot];
    int64_t last = 0;
    for (int64_t dim = 0; dim < tensor.dim(); ++dim)
      last += (tensor.size(dim) - 1) * tensor.stride(dim);
    auto begin = reinterpret_cast<uintptr_t>(data[slot]);
    if (tensor.numel())
      spans.push_back({begin, begin + (last + 1) * tensor.itemsize(),
                       executable.signature.inputs[slot].isWritten});
  }
  std::ranges::sort(spans, {}, &Span::begin);
  uintptr_t reach = 0, writtenReach = 0;
  for (const Span &span : spans) {
    if (span.begin < (span.isWritten ? reach : writtenReach))
      return true;
    reach = std::max(reach, span.end);
    writtenReach = std::max(writtenReach, span.isWritten ? span.end : 0);
  }
  return false;
}

} // namespace llvmjit
