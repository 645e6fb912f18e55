// Runs a graph's native function and serves its hooks.

#include "llvmjit/Runtime/Frame.h"

#include "llvmjit/Runtime/Boxing.h"
#include "llvmjit/Runtime/Buffers.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <c10/core/CPUAllocator.h>

namespace llvmjit {

template <typename Body> Status Frame::guarded(const Body &body) noexcept {
  try {
    return body();
  } catch (...) {
    exception = std::current_exception();
    return Status::Threw;
  }
}

const RuntimeHooks Frame::hooks = {
    .call =
        [](Frame *frame, int64_t site) noexcept {
          const Executable::Call &call = frame->executable.calls[site];
          Status status = frame->guarded([&] { return frame->call(call); });
          return status == Status::Threw && call.site.reruns ? Status::Rerun : status;
        },
    .allocate =
        [](Frame *frame, int64_t slot) noexcept {
          return frame->guarded([&] {
            frame->fill(slot, frame->allocate(slot));
            return Status::Done;
          });
        },
    .release =
        [](Frame *frame, int64_t slot) noexcept {
          frame->owned[slot - frame->inputs.size()].reset();
          return Status::Done;
        },
    .reserveArena =
        [](Frame *frame, int64_t bytes, char **arena) noexcept {
          return frame->guarded([&] {
            frame->arena = allocateBuffer(bytes);
            *arena = static_cast<char *>(frame->arena.get());
            return Status::Done;
          });
        },
    .launch =
        [](Frame *frame, KernelFunction kernel, const int64_t *arguments, int64_t argumentCount,
           int64_t tiles, int64_t work, int64_t scratchBytes) noexcept {
          return frame->guarded([&] {
            frame->queue.push(kernel, arguments, argumentCount, tiles, work, scratchBytes);
            return Status::Done;
          });
        },
    .join =
        [](Frame *frame) noexcept {
          return frame->guarded([&] {
            frame->queue.drain();
            return Status::Done;
          });
        },
};

Status Frame::run() {
  const CompiledGraph &graph = *executable.graph;
  const Signature &signature = executable.signature;
  std::optional<at::Generator> generator;
  at::Tensor generatorState;
  bool rerunsOnError = signature.rerunsOnError && !executable.writesInputs;
  if (signature.usesGenerator && (graph.plan.mayLeaveLate || rerunsOnError)) {
    generator = at::detail::getDefaultCPUGenerator();
    std::lock_guard lock(generator->mutex());
    generatorState = generator->get_state();
  }
  if (executable.folded)
    addFoldedWeights();
  Status status = graph.function(this, data.data(), symbols.data(), &hooks, graph.kernels.data());
  if (status == Status::Threw && rerunsOnError)
    status = Status::Rerun;
  if (status == Status::Done || status == Status::Threw) {
    for (size_t slot = 0; executable.writesInputs && slot < inputs.size(); ++slot)
      if (signature.inputs[slot].isWritten)
        inputs[slot]->unsafeGetTensorImpl()->bump_version();
  } else if (generator) {
    std::lock_guard lock(generator->mutex());
    generator->set_state(generatorState);
  }
  if (status == Status::Threw)
    std::rethrow_exception(exception);
  return status;
}

const at::Tensor &Frame::tensorIn(unsigned slot) const {
  return slot < inputs.size() ? *inputs[slot] : owned[slot - inputs.size()];
}

void Frame::fill(unsigned slot, at::Tensor tensor) {
  data[slot] = const_cast<void *>(tensor.const_data_ptr());
  owned[slot - inputs.size()] = std::move(tensor);
}

at::Tensor Frame::allocate(unsigned slot) {
  const GraphPlan::Slot &planned = executable.plan().slots[slot];
  const Executable::Geometry &geometry = executable.slots[slot];
  Dims evaluatedSizes, evaluatedStrides;
  c10::IntArrayRef sizes =
      geometry.isStatic ? geometry.sizes : evaluatedSizes = evaluate(planned.layout.sizes);
  c10::IntArrayRef strides =
      geometry.isStatic ? geometry.strides : evaluatedStrides = evaluate(planned.layout.strides);
  if (planned.reuse) {
    at::Tensor &old = owned[*planned.reuse - inputs.size()];
    if (old.use_count() == 1 && old.storage().use_count() == 1 && !old.storage_offset() &&
        !old.is_view()) {
      old.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides);
      return std::move(old);
    }
  }
  caffe2::TypeMeta type = c10::scalarTypeToTypeMeta(toScalarType(planned.dtype));
  size_t bytes = geometry.isStatic
                     ? geometry.bytes
                     : at::detail::computeStorageNbytes(sizes, strides, type.itemsize());
  c10::Storage storage(c10::Storage::use_byte_size_t(), bytes, allocateBuffer(bytes),
                       c10::GetCPUAllocator(), /*resizable=*/true);
  at::Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(
      std::move(storage), c10::DispatchKeySet(c10::DispatchKey::CPU), type);
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides);
  return tensor;
}

at::Tensor Frame::view(unsigned slot, const Layout &layout) const {
  const at::Tensor &base = tensorIn(slot);
  at::Tensor result = at::detail::make_tensor<c10::TensorImpl>(
      c10::TensorImpl::VIEW, c10::Storage(base.storage()), base.key_set(), base.dtype());
  c10::TensorImpl &impl = *result.unsafeGetTensorImpl();
  impl.set_sizes_and_strides(evaluate(layout.sizes), evaluate(layout.strides),
                             base.storage_offset() + layout.offset.evaluate(symbols.data()));
  if (!base.is_inference())
    impl.set_version_counter(base.unsafeGetTensorImpl()->version_counter());
  return result;
}

c10::IValue Frame::resolve(const Argument &argument) const {
  if (const auto *tensor = argument.getIf<TensorRef>())
    return tensor->view ? view(tensor->id, *tensor->view) : tensorIn(tensor->id);
  if (const auto *integer = argument.getIf<Expr>())
    return integer->evaluate(symbols.data());
  if (const auto *number = argument.getIf<FloatRef>())
    return *static_cast<const double *>(data[number->id]);
  return executable.signature.objects[argument.getIf<ObjectRef>()->id];
}

c10::IValue Frame::result(size_t number) {
  const Argument &argument = executable.plan().results[number];
  const auto *tensor = argument.getIf<TensorRef>();
  // A second reference would cost the tensor's Python object a round of bookkeeping.
  if (tensor && !tensor->view && tensor->id >= inputs.size() && !executable.returnsViews)
    return std::move(owned[tensor->id - inputs.size()]);
  if (!tensor || !tensor->view || !executable.signature.resultIsView[number])
    return resolve(argument);
  const at::Tensor &base = tensorIn(tensor->id);
  const Layout &layout = *tensor->view;
  // The graph took this view without recording gradients, or it would not have been compiled.
  c10::AutoGradMode gradMode(c10::GradMode::is_enabled() && !base.requires_grad());
  return base.as_strided(evaluate(layout.sizes), evaluate(layout.strides),
                         base.storage_offset() + layout.offset.evaluate(symbols.data()));
}

Status Frame::call(const Executable::Call &call) {
  const CallSite &site = call.site;
  std::vector<c10::IValue> stack = call.stack;
  for (size_t number : call.varying)
    stack[number] = box(site.arguments[number], call.op.schema().arguments()[number].type(),
                        [&](const Argument &leaf) { return resolve(leaf); });
  {
    c10::AutoGradMode gradMode(false);
    at::AutoDispatchBelowAutograd belowAutograd;
    AutocastScope autocast(site.autocast ? std::optional(toScalarType(*site.autocast))
                                         : std::nullopt);
    call.op.callBoxed(stack);
  }
  size_t count = 0;
  Status status = Status::Done;
  forEachTensor(stack, [&](at::Tensor tensor) {
    if (count < site.results.size() && status == Status::Done)
      status = accept(site, site.results[count], std::move(tensor));
    ++count;
  });
  if (status == Status::Done && count == site.results.size())
    return status;
  TORCH_CHECK(site.unpredictable, "llvmjit: ", site.callee,
              " returned other sizes or dtypes than it did before for such arguments");
  return Status::Mismatch;
}

Status Frame::accept(const CallSite &site, unsigned slot, at::Tensor tensor) {
  const GraphPlan::Slot &planned = executable.plan().slots[slot];
  const Layout &layout = planned.layout;
  // Nothing follows a visible call but the return, which takes its results as they are.
  if (site.isVisible) {
    owned[slot - inputs.size()] = std::move(tensor);
    return Status::Done;
  }
  if (!tensor.is_cpu() || tensor.layout() != c10::kStrided || tensor.is_nested() ||
      size_t(tensor.dim()) != layout.sizes.size() ||
      (planned.dtype != DType::Opaque &&
       (toDType(tensor.scalar_type()) != planned.dtype || tensor.is_neg())))
    return Status::Mismatch;
  for (size_t dim = 0; !site.binds.empty() && dim < layout.sizes.size(); ++dim) {
    for (auto [expr, value] : {std::pair(&layout.sizes[dim], tensor.size(int64_t(dim))),
                               std::pair(&layout.strides[dim], tensor.stride(int64_t(dim)))}) {
      // Symbols start at zero, and one that is bound is at least 2.
      const Atom *symbol = expr->asVariable();
      if (!symbol || symbols[symbol->id] || layout.sizes[dim] == 0 || layout.sizes[dim] == 1 ||
          !std::ranges::count(site.binds, *expr))
        continue;
      if (value < 2)
        return Status::Mismatch;
      symbols[symbol->id] = value;
    }
  }
  if (!hasSizes(tensor, slot))
    return Status::Mismatch;
  if (!hasStrides(tensor, slot)) {
    if (site.unpredictable || planned.dtype == DType::Opaque)
      return Status::Mismatch;
    // A library may choose its layout by the sizes or by a global setting.
    tensor = allocate(slot).copy_(tensor);
  }
  fill(slot, std::move(tensor));
  return Status::Done;
}

void Frame::addFoldedWeights() {
  c10::SmallVector<const at::Tensor *, 16> weights;
  for (unsigned slot : executable.graph->frozen)
    weights.push_back(inputs[slot]);
  unsigned slot = inputs.size();
  for (at::Tensor &folded : executable.folded->get(weights))
    fill(slot++, std::move(folded));
}

} // namespace llvmjit
