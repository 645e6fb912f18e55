// Orders a graph so that everything that can leave it comes before every visible write.

#include "llvmjit/Transforms/Passes.h"
#include "llvmjit/Transforms/Stage.h"

#include "llvm/ADT/MapVector.h"

using namespace mlir;
using namespace llvmjit::trace;

namespace llvmjit {

#define GEN_PASS_DEF_DEFERWRITES
#include "llvmjit/Transforms/Passes.h.inc"

namespace {

/// Moves each guard to just after the guards before it and the ops that bind its symbols, and
/// drops assertions that were made before.
void hoistChecks(Block &body) {
  DenseSet<Value> asserted;
  DenseMap<unsigned, Operation *> binders;
  DenseMap<Operation *, Operation *> lastGuardAfter;
  DenseMap<Operation *, size_t> rank;
  for (Operation &op : llvm::make_early_inc_range(body)) {
    rank.try_emplace(&op, rank.size() + 1);
    auto noteBinder = [&](const Expr &symbol) { binders[symbol.asVariable()->id] = &op; };
    if (auto assertion = dyn_cast<AssertOp>(op)) {
      if (!asserted.insert(assertion.getCondition()).second)
        op.erase();
    } else if (auto bind = dyn_cast<BindOp>(op)) {
      noteBinder(bind.getSymbol());
    } else if (auto call = dyn_cast<CallOp>(op); call && call.getBindsAttr()) {
      llvm::for_each(call.getBindsAttr().getValue(), noteBinder);
    } else if (auto guard = dyn_cast<GuardOp>(op)) {
      Operation *anchor = nullptr;
      guard.getExpr().forEachVariable([&](const Atom &symbol) {
        if (Operation *binder = binders.lookup(symbol.id);
            rank.lookup(binder) > rank.lookup(anchor))
          anchor = binder;
      });
      Operation *&previous = lastGuardAfter.try_emplace(anchor, anchor).first->second;
      if (previous)
        op.moveAfter(previous);
      else
        op.moveBefore(&body, body.begin());
      previous = &op;
    }
  }
}

/// Moves `op` and what it is computed from before `limit`, unless that needs a write or a call.
bool moveBefore(Operation *op, Operation *limit) {
  SmallVector<Operation *> slice = {op};
  DenseSet<Operation *> seen;
  for (size_t next = 0; next < slice.size(); ++next) {
    for (OpOperand &operand : slice[next]->getOpOperands()) {
      auto update = operand.get().getDefiningOp<UpdateOp>();
      if (update && update.overwritesAll() && slice[next] != op)
        operand.set(update.getValue());
      Operation *source = operand.get().getDefiningOp();
      if (!source || source->isBeforeInBlock(limit) || !seen.insert(source).second)
        continue;
      if (!isLazy(source) && !isReduction(source))
        return false;
      slice.push_back(source);
    }
  }
  llvm::sort(slice, [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
  for (Operation *member : slice)
    member->moveBefore(limit);
  return true;
}

/// A write that has to be deferred is made on a copy of its whole destination, such as a cache. So
/// the assertions go before the first write, in their order, for as long as they can.
void assertBeforeWriting(Block &body) {
  auto updates = body.getOps<UpdateOp>();
  auto first = llvm::find_if(updates, [](UpdateOp update) { return update.getVisible(); });
  if (first == updates.end())
    return;
  for (Operation &op :
       llvm::make_early_inc_range(llvm::make_range((*first)->getIterator(), body.end())))
    if (isa<AssertOp>(op) ? !moveBefore(&op, *first) : mayLeaveGraph(&op) || isa<BindOp>(op))
      return;
}

/// Leaves the caller's memory alone, and computes what it would hold. Returns that value.
Value makeInvisible(UpdateOp update) {
  update.setVisible(false);
  if (!update.overwritesAll())
    return update;
  OpBuilder builder(update);
  Value value = update.getValue();
  update.getResult().replaceUsesWithIf(value, [](OpOperand &use) {
    return isLazy(use.getOwner()) || isReduction(use.getOwner()) ||
           isa<MaterializeOp>(use.getOwner());
  });
  Value placed = MaterializeOp::create(builder, update.getLoc(), update.getType(), value);
  update.replaceAllUsesWith(placed);
  update.erase();
  return placed;
}

void deferPast(Operation *lastExit) {
  // By the value that a piece of the caller's memory should hold: that memory.
  llvm::MapVector<Value, Value> pending;
  Block &body = *lastExit->getBlock();
  for (Operation &op : llvm::make_early_inc_range(
           llvm::make_range(body.begin(), std::next(lastExit->getIterator())))) {
    if (auto call = dyn_cast<CallOp>(op))
      call.setReruns(call.getReruns() || !pending.empty());
    auto update = dyn_cast<UpdateOp>(op);
    if (!update || !update.getVisible())
      continue;
    Value dest = update.getDest(), memory = pending.lookup(dest);
    Value current = makeInvisible(update);
    pending[dest] = nullptr;
    pending[current] = memory ? memory : dest;
  }
  OpBuilder builder(body.getParentOp()->getContext());
  builder.setInsertionPointAfter(lastExit);
  for (auto [value, memory] : pending) {
    if (!memory)
      continue;
    auto materialize = value.getDefiningOp<MaterializeOp>();
    auto update = UpdateOp::create(
        builder, value.getLoc(), memory.getType(), memory, identityMap(typeOf(value).getRank()),
        materialize ? materialize.getInput() : value, ValueRange(), CombinerAttr(), true);
    SmallVector<OpOperand *> later;
    for (OpOperand &use : value.getUses())
      if (use.getOwner() != update && !use.getOwner()->isBeforeInBlock(lastExit) &&
          use.getOwner() != lastExit)
        later.push_back(&use);
    for (OpOperand *use : later)
      use->set(update);
  }
}

/// Between two library calls nothing can see the caller's memory.
void mergeWrites(Block &body) {
  DenseSet<Operation *> unseen;
  for (Operation &op : llvm::make_early_inc_range(body)) {
    if (isa<CallOp>(op))
      unseen.clear();
    auto update = dyn_cast<UpdateOp>(op);
    if (!update || !update.getVisible() || !update.overwritesAll())
      continue;
    // A scatter whose result replaces its own destination can be made in place.
    auto scatter = update.getValue().getDefiningOp<UpdateOp>();
    if (scatter && scatter->hasOneUse() && scatter.getDest() == update.getDest()) {
      update.setMapAttr(scatter.getMapAttr());
      update.setCombinerAttr(scatter.getCombinerAttr());
      update->setOperands(scatter->getOperands());
      continue;
    }
    if (auto earlier = update.getDest().getDefiningOp<UpdateOp>(); unseen.erase(earlier)) {
      update.getDestMutable().assign(earlier.getDest());
      makeInvisible(earlier);
    }
    unseen.insert(update);
  }
}

struct DeferWrites : impl::DeferWritesBase<DeferWrites> {
  void runOnOperation() override {
    Block &body = *getOperation().getBody();
    eraseDeadOps(body);
    hoistChecks(body);
    assertBeforeWriting(body);
    auto reversed = llvm::reverse(body);
    auto lastExit = llvm::find_if(reversed, [](Operation &op) { return mayLeaveGraph(&op); });
    if (lastExit != reversed.end())
      deferPast(&*lastExit);
    eraseDeadOps(body);
    mergeWrites(body);
    eraseDeadOps(body);
  }
};

} // namespace
} // namespace llvmjit
