// Runs recorded operators in LibTorch.

#include "llvmjit/Runtime/Tape.h"

#include "llvmjit/Runtime/Ambient.h"
#include "llvmjit/Runtime/Boxing.h"

#include <ATen/CPUGeneratorImpl.h>

namespace llvmjit {

void Tape::run(const Step &step, Values &values) const {
  auto resolve = [&](const Argument &leaf) -> c10::IValue {
    if (const auto *tensor = leaf.getIf<TensorRef>())
      return values.tensors.at(tensor->id);
    if (const auto *integer = leaf.getIf<Expr>())
      return integer->evaluate(values.symbols.data());
    if (const auto *computed = leaf.getIf<FloatRef>())
      return values.floats.at(computed->id);
    return objects[leaf.getIf<ObjectRef>()->id];
  };
  std::vector<c10::IValue> stack;
  for (const Argument &argument : step.arguments)
    stack.push_back(box(argument, step.op.schema().arguments()[stack.size()].type(), resolve));
  c10::AutoGradMode gradMode(step.gradEnabled);
  AutocastScope autocast(step.autocast ? std::optional(toScalarType(*step.autocast))
                                       : std::nullopt);
  step.op.callBoxed(stack);
  store(step, stack, values.tensors);
}

static void storeAll(const Argument::List &names, c10::ArrayRef<c10::IValue> results,
                     Tape::Tensors &tensors) {
  for (size_t number = 0; number < names.size(); ++number) {
    if (const auto *list = names[number].getIf<Argument::List>())
      storeAll(*list, results.at(number).toListRef(), tensors);
    else if (const auto *tensor = names[number].getIf<TensorRef>())
      tensors[tensor->id] = results.at(number).toTensor();
  }
}

void Tape::store(const Step &step, c10::ArrayRef<c10::IValue> results, Tensors &tensors) {
  storeAll(step.results, results, tensors);
}

GeneratorSnapshot::GeneratorSnapshot() : generator(at::detail::getDefaultCPUGenerator()) {
  std::lock_guard lock(generator.mutex());
  state = generator.get_state();
}

void GeneratorSnapshot::restore() {
  std::lock_guard lock(generator.mutex());
  generator.set_state(state);
}

} // namespace llvmjit
