// Does once all that does not depend on a call: operator lookup and the boxing of constants.

#include "llvmjit/Runtime/Executable.h"

#include "llvmjit/Runtime/Boxing.h"

namespace llvmjit {

Executable::Geometry::Geometry(const GraphPlan::Slot &slot) : layout(slot.layout), isStatic(true) {
  for (size_t dim = 0; dim < layout.sizes.size(); ++dim) {
    isStatic &= layout.sizes[dim].isConstant() && layout.strides[dim].isConstant();
    sizes.push_back(layout.sizes[dim].constantTerm());
    strides.push_back(layout.strides[dim].constantTerm());
  }
  if (isStatic && slot.dtype != DType::Opaque)
    bytes = layout.extent().constantTerm() * c10::elementSize(toScalarType(slot.dtype));
}

Executable::Executable(std::shared_ptr<const CompiledGraph> compiled, Signature assumed)
    : graph(std::move(compiled)), signature(std::move(assumed)) {
  slots.reserve(plan().slots.size());
  for (const GraphPlan::Slot &slot : plan().slots)
    slots.emplace_back(slot);
  for (const Argument &result : plan().results)
    returnsViews |= result.getIf<TensorRef>() && result.getIf<TensorRef>()->view;

  if (graph->folder) {
    Signature weights{signature.ambient};
    for (unsigned input : graph->frozen)
      weights.inputs.push_back(signature.inputs[input]);
    folded = std::make_unique<FoldedWeights>(
        std::make_unique<Executable>(graph->folder, std::move(weights)));
  }

  std::vector<bool> isBound(signature.symbolCount);
  auto isNew = [&](const Expr &expr) {
    const Atom *symbol = expr.asVariable();
    if (!symbol || isBound[symbol->id])
      return false;
    return bool(isBound[symbol->id] = true);
  };
  for (unsigned input = 0; input < signature.inputs.size(); ++input) {
    writesInputs |= signature.inputs[input].isWritten;
    const Layout &layout = slots[input].layout;
    for (bool isStride : {false, true})
      for (unsigned dim = 0; dim < layout.sizes.size(); ++dim)
        if (const Expr &expr = (isStride ? layout.strides : layout.sizes)[dim];
            layout.sizes[dim] != 0 && layout.sizes[dim] != 1 && isNew(expr))
          bindings.push_back({expr.asVariable()->id, input, dim, isStride});
  }
  for (unsigned number = 0; number < signature.integers.size(); ++number)
    if (isNew(signature.integers[number]))
      integerBindings.emplace_back(signature.integers[number].asVariable()->id, number);

  for (const CallSite &site : plan().calls) {
    Call &call = calls.emplace_back(Call{site, findOperator(site.callee), {}, {}});
    for (const Argument &argument : site.arguments) {
      bool varies = false;
      std::span alone(&argument, 1);
      forEachLeaf(alone, [&](const Argument &leaf) {
        const auto *integer = leaf.getIf<Expr>();
        varies |= tensorIdOf(leaf) || (integer && !integer->isConstant());
      });
      auto resolve = [&](const Argument &leaf) -> c10::IValue {
        const auto *object = leaf.getIf<ObjectRef>();
        return object ? signature.objects[object->id] : leaf.getIf<Expr>()->constantTerm();
      };
      size_t number = call.stack.size();
      if (varies)
        call.varying.push_back(number);
      call.stack.push_back(
          varies ? c10::IValue()
                 : box(argument, call.op.schema().arguments()[number].type(), resolve));
    }
  }
}

} // namespace llvmjit
