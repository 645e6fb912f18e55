// One backward graph out of the joint block.
//
// A value that depends only on absent tangents is *absent* too. It is never computed, since eager
// does not run that part of its graph, and zero times infinity would not be zero.

#include "Joint.h"
#include "llvmjit/Import/GraphBuilder.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;
using namespace llvmjit::trace;

namespace llvmjit::importer {
namespace {

class Specializer {
public:
  Specializer(Joint &joint, const DenseMap<Value, unsigned> &sources,
              const JointGraph::Request &request, Block &graph)
      : joint(joint), sources(sources), request(request), graph(graph),
        builder(OpBuilder::atBlockEnd(&graph)) {}

  std::vector<unsigned> run(ArrayRef<Type> sourceTypes) {
    findAbsent();
    ReturnOp end = joint.backwardEnd;
    Argument::List results;
    llvm::SetVector<Value> operands;
    for (auto [result, isWanted] : llvm::zip(end.getValues(), request.wanted)) {
      if (!isWanted)
        continue;
      unsigned &id = *tensorIdOf(results.emplace_back(result));
      Value operand = end.getOperand(id);
      operands.insert(operand);
      id = llvm::find(operands, operand) - operands.begin();
    }
    findNeeded(operands.getArrayRef());

    std::vector<unsigned> numbers = takeSaved(sourceTypes);
    for (Operation &op : joint.backwardOps()) {
      if (!needed.contains(&op))
        continue;
      recompute(op.getOperands());
      clone(&op);
    }
    recompute(operands.getArrayRef());
    SmallVector<Value> returned;
    for (Value operand : operands)
      returned.push_back(valueOf(operand));
    ReturnOp::create(builder, end.getLoc(), returned, results);
    return numbers;
  }

private:
  void findAbsent() {
    DenseSet<Value> present;
    for (auto [tangent, isGiven] : llvm::zip(joint.tangents, request.given)) {
      (isGiven ? present : absent).insert(tangent);
      if (isGiven)
        mapping.map(tangent, graph.addArgument(tangent.getType(), tangent.getLoc()));
    }
    for (Operation &op : joint.backwardOps()) {
      auto reads = [&](const DenseSet<Value> &values) {
        return llvm::any_of(op.getOperands(), [&](Value value) { return values.contains(value); });
      };
      auto output = op.getAttrOfType<IntegerAttr>(cutAttribute);
      if (output && request.cut[output.getInt()])
        absent.insert_range(op.getResults());
      else if (reads(present))
        present.insert_range(op.getResults());
      else if (reads(absent) && !steersGraph(&op))
        absent.insert_range(op.getResults());
    }
  }

  /// Adds to `ops` those that compute `roots` and are not needed yet, and to `read` their sources.
  void collect(ValueRange roots, DenseSet<Operation *> &ops, llvm::SetVector<Value> &read) {
    SmallVector<Value> pending(roots);
    while (!pending.empty()) {
      Value value = pending.pop_back_val();
      Operation *op = value.getDefiningOp();
      if (sources.contains(value))
        read.insert(value);
      else if (op && !absent.contains(value) && !needed.contains(op) && ops.insert(op).second)
        llvm::append_range(pending, op->getOperands());
    }
  }

  void findNeeded(ValueRange results) {
    collect(results, needed, taken);
    for (Operation &op : joint.backwardOps())
      if (steersGraph(&op) && needed.insert(&op).second)
        collect(op.getOperands(), needed, taken);
    // Indices are checked again, since a write through `.data` may have changed them.
    for (Operation &op : joint.backwardOps()) {
      if (!isa<AssertOp>(op) || absent.contains(op.getOperand(0)))
        continue;
      DenseSet<Operation *> ops = {&op};
      llvm::SetVector<Value> read;
      collect(op.getOperands(), ops, read);
      if (llvm::all_of(read, [&](Value value) { return taken.contains(value); }))
        needed.insert_range(ops);
    }
  }

  std::vector<unsigned> takeSaved(ArrayRef<Type> sourceTypes) {
    std::vector<unsigned> numbers;
    SmallVector<Type> types;
    for (Value value : taken)
      types.push_back(sourceTypes[numbers.emplace_back(sources.at(value))]);
    if (taken.empty())
      return numbers;
    CallOp::Properties properties;
    properties.callee = builder.getStringAttr(takeSavedOperator);
    properties.args = ArgumentsAttr::get(builder.getContext(), {});
    properties.unpredictable = builder.getUnitAttr();
    take = CallOp::create(builder, builder.getUnknownLoc(), types, ValueRange(), properties);
    mapping.map(taken, take.getResults());
    return numbers;
  }

  Value copy(Value value, Type type) {
    return MaterializeOp::create(builder, value.getLoc(), type, value);
  }

  /// Zeros stand for an absent value that is read beside a present one.
  Value valueOf(Value value) {
    if (Value known = mapping.lookupOrNull(value))
      return known;
    trace::TensorType type = typeOf(value);
    if (type.getDType() == DType::Opaque)
      throw Uncompilable("a gradient is absent whose dtype generated code does not have");
    Value zero =
        createConstant(builder, value.getLoc(), builder.getZeroAttr(type.getElementType()));
    zero = createReindex(builder, value.getLoc(), zero, type.getSizes(), {});
    mapping.map(value, type.isPlaced() ? copy(zero, type) : zero);
    return mapping.lookup(value);
  }

  /// The operand of `op` that its result now equals, if any.
  Value findEqual(Operation *op) {
    if (op->hasAttr(cutAttribute))
      return valueOf(op->getOperand(0));
    if (isa<MaterializeOp>(op)) {
      Value input = valueOf(op->getOperand(0));
      bool wasLazy = !typeOf(op->getOperand(0)).isPlaced();
      return wasLazy && input.getType() == op->getResult(0).getType() ? input : Value();
    }
    for (unsigned side = 0; side < 2 && isa<AddOp>(op); ++side)
      if (Value other = op->getOperand(1 - side);
          absent.contains(op->getOperand(side)) &&
          typeOf(other).getRank() == typeOf(op->getResult(0)).getRank())
        return valueOf(other);
    return {};
  }

  /// Forward values are computed again as late as possible, so that few are in memory at a time.
  void recompute(ValueRange values) {
    SmallVector<Value> pending(values);
    llvm::SetVector<Operation *> missing;
    while (!pending.empty())
      if (Value value = pending.pop_back_val(); joint.isForward(value) &&
                                                !mapping.contains(value) &&
                                                missing.insert(value.getDefiningOp()))
        llvm::append_range(pending, value.getDefiningOp()->getOperands());
    SmallVector<Operation *, 0> inOrder = missing.takeVector();
    llvm::sort(inOrder, [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
    for (Operation *op : inOrder) {
      clone(op);
      // Left lazy, it might be computed in the order that a product reads it, across its operands.
      if (Value value = op->getResult(0);
          isa<ElementwiseOpInterface>(op) && isNeededInMemory(joint, value))
        mapping.map(value, storeLikeOperands(builder, mapping.lookup(value)));
    }
  }

  void clone(Operation *op) {
    if (Value equal = findEqual(op))
      return mapping.map(op->getResult(0), equal);
    SmallVector<Value> operands;
    for (Value operand : op->getOperands())
      operands.push_back(valueOf(operand));
    // A saved tensor may be needed again, by the caller or by another backward pass.
    auto call = dyn_cast<CallOp>(op);
    for (auto [number, operand] : llvm::enumerate(operands))
      if (take && operand.getDefiningOp() == take &&
          (call ? llvm::is_contained(call.getWrites(), int32_t(number))
                : isa<UpdateOp>(op) && number == 0))
        operand = copy(operand, operand.getType());
    Operation *made = builder.clone(*op, mapping);
    made->setOperands(operands);
    if (auto madeCall = dyn_cast<CallOp>(made))
      madeCall.setReruns(false);
  }

  Joint &joint;
  const DenseMap<Value, unsigned> &sources;
  const JointGraph::Request &request;
  Block &graph;
  OpBuilder builder;
  IRMapping mapping;
  DenseSet<Value> absent;
  DenseSet<Operation *> needed;
  llvm::SetVector<Value> taken;
  CallOp take;
};

} // namespace

std::vector<unsigned> specializeBackward(Joint &joint, const DenseMap<Value, unsigned> &sources,
                                         ArrayRef<Type> sourceTypes,
                                         const JointGraph::Request &request, Block &graph) {
  return Specializer(joint, sources, request, graph).run(sourceTypes);
}

} // namespace llvmjit::importer
