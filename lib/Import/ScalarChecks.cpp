// Computes the conditions of scalar checks once more, at the start of the graph.

#include "ScalarChecks.h"

#include "llvmjit/Transforms/Stage.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace llvmjit::trace;

namespace llvmjit::importer {

void hoistScalarChecks(Block &body) {
  if (llvm::none_of(body.getOps<UpdateOp>(), [](UpdateOp update) { return update.getVisible(); }))
    return;
  IRMapping early;
  for (Value input : body.getArguments())
    if (!typeOf(input).getRank())
      early.map(input, input);
  OpBuilder builder = OpBuilder::atBlockBegin(&body);
  SmallVector<Operation *> hoisted;
  for (Operation &op : body) {
    if (!llvm::all_of(op.getOperands(), [&](Value operand) { return early.contains(operand); }))
      continue;
    if (auto update = dyn_cast<UpdateOp>(op); update && update.overwritesAll())
      early.map(update.getResult(), early.lookup(update.getValue()));
    else if (isa<AssertOp>(op))
      hoisted.push_back(&op);
    // An index may hold a symbol that is bound later.
    if (isa<AssertOp>(op) ||
        (isLazy(&op) && !isa<IndexOp>(op) && !typeOf(op.getResult(0)).getRank()))
      builder.clone(op, early);
  }
  for (Operation *op : hoisted)
    op->erase();
}

} // namespace llvmjit::importer
