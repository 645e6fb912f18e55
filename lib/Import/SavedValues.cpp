// Decides what the forward graph saves and what the backward graph computes again.
//
// It is a minimum cut. Each value is two nodes, and the edge between them costs what saving it
// does. The edge from the source to the first costs what computing it again does, and is paid if
// the value lies on the backward side. Only elementwise ops and index maps are ever computed again.

#include "Joint.h"
#include "MinCut.h"
#include "llvmjit/Support/Bounds.h"
#include "llvmjit/Transforms/Stage.h"

#include "llvm/ADT/SetVector.h"

using namespace mlir;
using namespace llvmjit::trace;

namespace llvmjit::importer {
namespace {

// In the units of costOf. A saved tensor has left the caches by the time that it is read, and
// takes memory until then.
constexpr double costPerByte = 6, costPerTensor = 2048;

double elementsOf(Value value) { return estimate(typeOf(value).getSizes()); }

/// Of one store or one load of all of `value`.
double trafficOf(Value value) {
  DType type = typeOf(value).getDType();
  return elementsOf(value) * costPerByte * (type == DType::Opaque ? 8 : byteSize(type));
}

class Chooser {
public:
  Chooser(Joint &joint, const DenseSet<Operation *> &hoisted) : joint(joint), hoisted(hoisted) {
    visible.insert_range(joint.forwardEnd.getOperands());
    visible.insert_range(joint.body().getArguments());
    for (Operation &op : joint.forwardOps())
      if (auto update = dyn_cast<UpdateOp>(op); update && update.getVisible())
        overwritten.insert_range(ValueRange{update.getDest(), update.getResult()});
  }

  SavedValues run(ArrayRef<Value> needed) {
    for (Value value : needed)
      cut.addEdge(nodeOf(value) + 1, MinCut::sink, MinCut::uncuttable);
    for (size_t next = 0; next < nodes.size(); ++next)
      addEdges(nodes.begin()[next].first, nodes.begin()[next].second);
    std::vector<bool> isForward = cut.solve();

    SavedValues saved;
    llvm::SetVector<Value> reached(llvm::from_range, needed);
    for (size_t next = 0; next < reached.size(); ++next) {
      Value value = reached[next];
      if (originOf(value) == value && isForward[nodes.lookup(value)])
        saved[value] = store(value);
      else
        reached.insert_range(value.getDefiningOp()->getOperands());
    }
    return saved;
  }

private:
  /// Eager lets the caller change what it has not saved itself, so that must be copied.
  bool maySave(Value memory) const {
    if (typeOf(memory).getDType() == DType::Opaque)
      return true;
    return !overwritten.contains(memory) &&
           (!visible.contains(memory) || joint.savedByEager.contains(memory));
  }

  /// Where the forward graph stores `value` in any case, if that can be saved.
  Value findMemory(Value value) const {
    if (typeOf(value).isPlaced() && maySave(value))
      return value;
    for (Operation *user : value.getUsers())
      if (auto stored = dyn_cast<MaterializeOp>(user);
          stored && joint.isForward(stored) && maySave(stored))
        return stored;
    return {};
  }

  /// A value and the memory in which it would be saved are one node.
  Value originOf(Value value) const {
    auto stored = value.getDefiningOp<MaterializeOp>();
    return stored && findMemory(stored.getInput()) == value ? originOf(stored.getInput()) : value;
  }

  /// The first of the value's two nodes.
  size_t nodeOf(Value value) {
    auto [entry, isNew] = nodes.try_emplace(originOf(value), 0);
    if (isNew) {
      entry->second = cut.addNode();
      cut.addNode();
    }
    return entry->second;
  }

  void addEdges(Value value, size_t node) {
    Value memory = findMemory(value);
    Operation *op = value.getDefiningOp();
    bool isStored = memory || isa_and_present<ReduceOp>(op);
    double saving = trafficOf(value) * (isStored ? 1 : 2);
    cut.addEdge(node, node + 1, saving + (visible.contains(memory) ? 0 : costPerTensor));
    if (!isLazy(op) && !isa_and_present<MaterializeOp>(op))
      return cut.addEdge(MinCut::source, node, MinCut::uncuttable);
    // A hoisted op is computed once, on whichever side.
    double work = hoisted.contains(op) ? 0 : elementsOf(value) * costOf(op);
    cut.addEdge(MinCut::source, node,
                work + (isNeededInMemory(joint, value) ? trafficOf(value) : 0));
    for (Value operand : op->getOperands())
      cut.addEdge(nodeOf(operand) + 1, node, MinCut::uncuttable);
  }

  Value store(Value value) {
    if (Value memory = findMemory(value))
      return memory;
    OpBuilder builder(value.getContext());
    builder.setInsertionPointAfterValue(value);
    return storeLikeOperands(builder, value);
  }

  Joint &joint;
  const DenseSet<Operation *> &hoisted;
  DenseSet<Value> visible, overwritten;
  MinCut cut;
  llvm::MapVector<Value, size_t> nodes;
};

} // namespace

bool isNeededInMemory(Joint &joint, Value value) {
  auto isView = [](Operation *op) { return isa<ReindexOp>(op) && op->getNumOperands() == 1; };
  if (isView(value.getDefiningOp()))
    return false;
  SmallVector<Operation *> users(value.getUsers());
  while (!users.empty()) {
    Operation *user = users.pop_back_val();
    if (joint.forwardEnd->isBeforeInBlock(user) && isa<MaterializeOp, CallOp, ContractOp>(user))
      return true;
    if (isa<MaterializeOp>(user) || isView(user))
      llvm::append_range(users, user->getUsers());
  }
  return false;
}

Value storeLikeOperands(OpBuilder &builder, Value value) {
  trace::TensorType type = typeOf(value);
  const Exprs &sizes = type.getSizes();
  auto op =
      MaterializeOp::create(builder, value.getLoc(), type.placed(contiguousStrides(sizes)), value);
  if (isLazy(value.getDefiningOp()))
    op.getResult().setType(
        type.placed(denseStrides(sizes, Stage(op).loopOrder(/*followWrite=*/false))));
  return op;
}

SavedValues chooseSavedValues(Joint &joint, ArrayRef<Value> needed,
                              const DenseSet<Operation *> &hoisted) {
  return Chooser(joint, hoisted).run(needed);
}

} // namespace llvmjit::importer
