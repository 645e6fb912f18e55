// Reads the runtime's plan off a graph.

#include "llvmjit/Conversion/GraphLayout.h"

using namespace mlir;
using namespace llvmjit::trace;

namespace llvmjit {

bool runsInline(LaunchOp launch) {
  return launch.getScratch() == 0 &&
         launch.getWork().constant().value_or(INT64_MAX) < 2 * workPerThread;
}

GraphLayout::GraphLayout(GraphOp graph) {
  auto addSlot = [&](Value tensor) {
    plan.slots.push_back({typeOf(tensor).getDType(), typeOf(tensor).getLayout()});
    return slots[tensor] = plan.slots.size() - 1;
  };
  auto bySlot = [&](Argument::List arguments, Operation *op) {
    forEachLeaf(arguments, [&](Argument &argument) {
      if (unsigned *id = tensorIdOf(argument))
        *id = slots.at(op->getOperand(*id));
    });
    return arguments;
  };
  llvm::for_each(graph.getBody()->getArguments(), addSlot);
  for (Operation &op : *graph.getBody()) {
    plan.mayLeaveLate |= mayLeaveGraph(&op) && (!plan.calls.empty() || isa<CallOp>(op));
    if (auto alloc = dyn_cast<AllocOp>(op); alloc && !alloc.getOffsetAttr()) {
      addSlot(alloc);
      if (Value old = alloc.getReuse())
        plan.slots.back().reuse = slots.at(old);
    } else if (auto call = dyn_cast<CallOp>(op)) {
      CallSite site{call.getCallee().str(), bySlot(call.getArgs(), call)};
      for (Value result : call.getReturned())
        site.results.push_back(addSlot(result));
      site.binds = call.getBindsAttr() ? call.getBindsAttr().getValue() : Exprs();
      site.unpredictable = call.getUnpredictable();
      site.reruns = call.getReruns();
      site.isVisible = call.getVisible();
      if (std::optional<Type> type = call.getAutocast())
        site.autocast = toDType(*type);
      plan.mayLeaveLate |= site.reruns;
      plan.isBrief = false;
      plan.calls.push_back(std::move(site));
    } else if (auto launch = dyn_cast<LaunchOp>(op)) {
      kernels.try_emplace(launch.getKernelAttr().getAttr(), kernels.size());
      plan.isBrief &= runsInline(launch);
    } else if (auto results = dyn_cast<ReturnOp>(op)) {
      plan.results = bySlot(results.getValues(), results);
    }
  }
}

} // namespace llvmjit
