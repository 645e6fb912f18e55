// Splits off the part of a graph that depends on frozen weights alone.

#include "Frozen.h"
#include "llvmjit/Transforms/Passes.h"
#include "llvmjit/Transforms/Stage.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace llvmjit::trace;

namespace llvmjit {

#define GEN_PASS_DEF_FOLDWEIGHTS
#include "llvmjit/Transforms/Passes.h.inc"

static bool hasSymbols(Operation *op, Type type) {
  bool found = false;
  auto look = [&](const Expr &expr) {
    expr.forEachVariable([&](const Atom &atom) { found |= atom.isSymbol(); });
  };
  AttrTypeWalker walker;
  walker.addWalk([&](ExprAttr attribute) { look(attribute.getValue()); });
  walker.addWalk([&](ExprsAttr attribute) { llvm::for_each(attribute.getValue(), look); });
  walker.walk(type);
  if (op)
    walker.walk(op->getAttrDictionary());
  return found;
}

/// Whether the result of `op` is a function of its operands that is safe to compute early.
static bool isFoldable(Operation *op) {
  if (auto reindex = dyn_cast<ReindexOp>(op); reindex && !reindex.getIndices().empty())
    return false;
  if (auto update = dyn_cast<UpdateOp>(op))
    return !update.getVisible() && update.getIndices().empty();
  return isLazy(op) || isReduction(op) || isa<MaterializeOp>(op);
}

DenseSet<Value> findFrozen(GraphOp graph) {
  DenseSet<Value> frozen, constant;
  for (int32_t number : graph.getFrozen())
    if (Value weight = graph.getBody()->getArgument(number); !hasSymbols(nullptr, weight.getType()))
      frozen.insert(weight);
  if (frozen.empty())
    return frozen;
  auto isFrozen = [&](Value value) { return frozen.contains(value); };
  auto isFixed = [&](Value value) { return isFrozen(value) || constant.contains(value); };
  for (Operation &op : *graph.getBody())
    if (isFoldable(&op) && llvm::all_of(op.getOperands(), isFixed) &&
        !hasSymbols(&op, op.getResult(0).getType()))
      (llvm::any_of(op.getOperands(), isFrozen) ? frozen : constant).insert(op.getResult(0));
  return frozen;
}

namespace {

/// Replaces each stored frozen value that the rest of the graph reads by a new argument.
SmallVector<Value> takeOutFrozen(GraphOp graph) {
  DenseSet<Value> frozen = findFrozen(graph);
  // What the caller or LibTorch is given, or what is changed, is new in each call.
  DenseSet<Operation *> stays;
  auto staysWith = [&](OpOperand &use) {
    Operation *user = use.getOwner();
    return !user->getNumResults() || !frozen.contains(user->getResult(0)) || stays.contains(user);
  };
  auto onlyReads = [](OpOperand &use) {
    return !isa<CallOp, ReturnOp>(use.getOwner()) &&
           !(isa<UpdateOp>(use.getOwner()) && use.getOperandNumber() == 0);
  };
  SmallVector<Value> folded;
  for (Operation &op : llvm::reverse(*graph.getBody())) {
    if (op.getNumResults() != 1 || !frozen.contains(op.getResult(0)))
      continue;
    Value value = op.getResult(0);
    auto uses = llvm::to_vector(llvm::make_pointer_range(value.getUses()));
    llvm::erase_if(uses, [&](OpOperand *use) { return !staysWith(*use); });
    if (uses.empty())
      continue;
    if (!typeOf(value).isPlaced() ||
        !llvm::all_of(uses, [&](OpOperand *use) { return onlyReads(*use); })) {
      stays.insert(&op);
      continue;
    }
    Value argument = graph.getBody()->addArgument(value.getType(), value.getLoc());
    for (OpOperand *use : uses)
      use->set(argument);
    folded.push_back(value);
  }
  return folded;
}

/// A graph that returns `folded`. Its arguments become `graph`'s frozen ones.
GraphOp makeFolder(GraphOp graph, ArrayRef<Value> folded) {
  DenseSet<Value> needed(llvm::from_range, folded);
  SmallVector<Operation *> ops;
  for (Operation &op : llvm::reverse(*graph.getBody())) {
    if (op.getNumResults() == 1 && needed.contains(op.getResult(0))) {
      needed.insert_range(op.getOperands());
      ops.push_back(&op);
    }
  }
  OpBuilder builder(graph.getContext());
  builder.setInsertionPointAfter(graph);
  auto folder = GraphOp::create(builder, graph.getLoc(), (graph.getSymName() + "_folder").str(),
                                ArrayRef<int32_t>(), nullptr);
  Block &body = folder.getRegion().emplaceBlock();
  builder.setInsertionPointToEnd(&body);
  IRMapping clones;
  SmallVector<int32_t> weights;
  for (BlockArgument weight : graph.getBody()->getArguments()) {
    if (!needed.contains(weight))
      continue;
    clones.map(weight, body.addArgument(weight.getType(), weight.getLoc()));
    weights.push_back(int32_t(weight.getArgNumber()));
  }
  graph.setFrozen(weights);
  for (Operation *op : llvm::reverse(ops))
    builder.clone(*op, clones);
  SmallVector<Value> results;
  Argument::List references;
  for (Value value : folded) {
    references.push_back({TensorRef{unsigned(results.size())}});
    results.push_back(clones.lookup(value));
  }
  ReturnOp::create(builder, graph.getLoc(), results, references);
  return folder;
}

struct FoldWeights : impl::FoldWeightsBase<FoldWeights> {
  void runOnOperation() override {
    for (GraphOp graph : llvm::to_vector(getOperation().getOps<GraphOp>())) {
      SmallVector<Value> folded = takeOutFrozen(graph);
      if (folded.empty())
        continue;
      graph.setFolder(makeFolder(graph, folded).getSymName());
      eraseDeadOps(*graph.getBody());
    }
  }
};

} // namespace
} // namespace llvmjit
