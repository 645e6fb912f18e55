// Splits the joint block into a forward graph, what it saves, and backward graphs.

#include "Joint.h"
#include "llvmjit/Jit/Compiler.h"
#include "llvmjit/Transforms/Stage.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/BitVector.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;
using namespace llvmjit::trace;

namespace llvmjit::importer {

bool steersGraph(Operation *op) {
  auto assertion = dyn_cast<AssertOp>(op);
  auto call = dyn_cast<CallOp>(op);
  return isa<GuardOp, BindOp>(op) || (assertion && assertion.getGuard()) ||
         (call && call.getBindsAttr());
}

namespace {

/// `roots` and all that they are computed from, as far as `follows` allows.
llvm::SetVector<Value> ancestorsOf(ValueRange roots, function_ref<bool(Value)> follows) {
  llvm::SetVector<Value> found(llvm::from_range, roots);
  for (size_t next = 0; next < found.size(); ++next)
    if (Operation *op = found[next].getDefiningOp(); op && follows(found[next]))
      found.insert_range(op->getOperands());
  return found;
}

class Split : public JointGraph {
public:
  explicit Split(Joint parts) : joint(std::move(parts)) {
    eraseUnusedBackwardOps();
    hoistGuards();
    DenseSet<Operation *> hoisted = hoistFactors();
    llvm::SetVector<Value> needed;
    for (Operation &op : llvm::make_range(joint.backwardOps().begin(), joint.body().end()))
      for (Value operand : op.getOperands())
        if (joint.isForward(operand))
          needed.insert(operand);
    for (auto [value, memory] : chooseSavedValues(joint, needed.getArrayRef(), hoisted)) {
      auto input = dyn_cast<BlockArgument>(memory);
      addSource(value, memory,
                input ? Saved{Saved::Kind::Input, input.getArgNumber()}
                      : Saved{Saved::Kind::Result, addResult(memory)});
    }
    for (auto [number, value] : llvm::enumerate(joint.unpacked))
      if (value)
        addSource(value, value, {Saved::Kind::Unpacked, unsigned(number)});
    findUsers();
    keepOldValues();
  }

  std::shared_ptr<const CompiledGraph> compileForward(Listings *listings) override {
    return compile(listings, [&](Block &graph) {
      IRMapping mapping;
      for (Value input : joint.body().getArguments().take_front(joint.inputCount))
        mapping.map(input, graph.addArgument(input.getType(), input.getLoc()));
      OpBuilder builder = OpBuilder::atBlockEnd(&graph);
      for (Operation &op : joint.forwardOps())
        builder.clone(op, mapping);
      builder.clone(*joint.forwardEnd, mapping);
    });
  }

  Backward compileBackward(const Request &request, Listings *listings) override {
    Backward backward;
    backward.graph = compile(listings, [&](Block &graph) {
      backward.saved = specializeBackward(joint, sources, sourceTypes, request, graph);
    });
    return backward;
  }

private:
  std::shared_ptr<const CompiledGraph> compile(Listings *listings,
                                               function_ref<void(Block &)> fill) {
    Operation *original = joint.body().getParentOp();
    OwningOpRef<ModuleOp> module = ModuleOp::create(original->getLoc());
    OpBuilder builder = OpBuilder::atBlockEnd(module->getBody());
    fill(GraphOp::create(builder, original->getLoc(), "graph", ArrayRef<int32_t>(), nullptr)
             .getRegion()
             .emplaceBlock());
    auto compiled = compileGraph(*module, listings);
    if (!compiled)
      throw std::runtime_error(toString(compiled.takeError()));
    return *compiled;
  }

  /// The library calls among them are formulas, and have no effects.
  void eraseUnusedBackwardOps() {
    for (Operation *op :
         llvm::to_vector(llvm::make_pointer_range(llvm::reverse(joint.backwardOps()))))
      if (op->use_empty() && !steersGraph(op) && !isa<AssertOp>(op))
        op->erase();
  }

  /// A call that the backward graph would not fit is better turned away before it starts.
  void hoistGuards() {
    auto isLate = [&](Value value) { return !joint.isForward(value); };
    for (Operation *op : llvm::to_vector(llvm::make_pointer_range(joint.backwardOps()))) {
      if (auto guard = dyn_cast<GuardOp>(op)) {
        bool isKnown = true;
        guard.getExpr().forEachVariable(
            [&](const Atom &symbol) { isKnown &= symbol.id < joint.symbolCount; });
        if (isKnown)
          op->moveBefore(joint.forwardEnd);
      } else if (isa<AssertOp>(op) && steersGraph(op)) {
        SmallVector<Operation *> chain = {op};
        for (Value value : ancestorsOf(op->getOperands(), isLate))
          if (isLate(value))
            chain.push_back(value.getDefiningOp());
        if (llvm::is_contained(chain, nullptr))
          continue;
        llvm::sort(chain, [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
        for (Operation *link : chain)
          link->moveBefore(joint.forwardEnd);
      }
    }
  }

  /// What the formulas compute from forward values alone may be cheaper to save than those, as the
  /// mask of a ReLU is. The forward graph computes only the ones that are saved.
  DenseSet<Operation *> hoistFactors() {
    DenseSet<Operation *> hoisted;
    SmallVector<Operation *> ops = llvm::to_vector(llvm::make_pointer_range(joint.backwardOps()));
    for (Operation *op : ops) {
      // The ops after it may use its symbols, or rely on its check.
      if (steersGraph(op))
        break;
      auto reindex = dyn_cast<ReindexOp>(op);
      if (isLazy(op) && (!reindex || reindex.getIndices().empty()) &&
          llvm::all_of(op->getOperands(), [&](Value value) {
            return joint.isForward(value) || hoisted.contains(value.getDefiningOp());
          }))
        hoisted.insert(op);
    }
    for (Operation *op : ops)
      if (hoisted.contains(op))
        op->moveBefore(joint.forwardEnd);
    return hoisted;
  }

  /// Makes the forward graph return `memory`, unless it does so already.
  unsigned addResult(Value memory) {
    ReturnOp end = joint.forwardEnd;
    unsigned operand = llvm::find(end.getOperands(), memory) - end.getOperands().begin();
    if (operand == end.getNumOperands())
      end.getTensorsMutable().append(memory);
    Argument whole{TensorRef{operand}};
    if (auto found = llvm::find(end.getValues(), whole); found != end.getValues().end())
      return found - end.getValues().begin();
    Argument::List values = end.getValues();
    values.push_back(whole);
    end.setValuesAttr(ArgumentsAttr::get(end.getContext(), values));
    return values.size() - 1;
  }

  void addSource(Value value, Value memory, Saved source) {
    sources[value] = saved.size();
    sourceTypes.push_back(memory.getType());
    saved.push_back(std::move(source));
  }

  /// An op that depends on tangents runs for those. Any other runs for whichever its users do.
  void findUsers() {
    size_t count = joint.tangents.size();
    DenseMap<Value, llvm::BitVector> dependsOn, usedBy;
    auto unite = [&](DenseMap<Value, llvm::BitVector> &sets, ValueRange values) {
      llvm::BitVector all(count);
      for (Value value : values)
        if (auto found = sets.find(value); found != sets.end() && !sources.contains(value))
          all |= found->second;
      return all;
    };
    for (auto [number, tangent] : llvm::enumerate(joint.tangents))
      dependsOn[tangent] = llvm::BitVector(count).set(number);
    for (Operation &op : joint.backwardOps()) {
      llvm::BitVector tangents = unite(dependsOn, op.getOperands());
      for (Value result : op.getResults())
        dependsOn[result] = tangents;
    }
    for (Operation &op : llvm::reverse(joint.body())) {
      llvm::BitVector users = unite(dependsOn, op.getOperands());
      if (joint.forwardEnd->isBeforeInBlock(&op) && steersGraph(&op))
        users.set();
      else if (users.none())
        users = unite(usedBy, op.getResults());
      for (Value operand : op.getOperands())
        usedBy[operand] |= users;
    }
    for (auto [value, number] : sources) {
      saved[number].usedBy.resize(count);
      for (unsigned output : usedBy[value].set_bits())
        saved[number].usedBy[output] = true;
    }
  }

  void keepOldValues() {
    llvm::SetVector<Value> read = ancestorsOf(joint.outputs, [](Value) { return true; });
    OpBuilder builder = OpBuilder::atBlockBegin(&joint.body());
    for (Operation &op : joint.forwardOps()) {
      auto update = dyn_cast<UpdateOp>(op);
      auto input = update && update.getVisible() ? dyn_cast<BlockArgument>(update.getDest())
                                                 : BlockArgument();
      if (input && read.contains(input))
        oldValues[input.getArgNumber()] =
            addResult(MaterializeOp::create(builder, op.getLoc(), input.getType(), input));
    }
  }

  Joint joint;
  DenseMap<Value, unsigned> sources;
  SmallVector<Type> sourceTypes;
};

} // namespace

std::unique_ptr<JointGraph> splitJoint(Joint joint) {
  return std::make_unique<Split>(std::move(joint));
}

} // namespace llvmjit::importer
