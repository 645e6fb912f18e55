// Gives every placed value a buffer. One forward pass: a value whose last use is the op that
// changes it hands its buffer on, and any other is copied first.

#include "llvmjit/Transforms/Passes.h"
#include "llvmjit/Transforms/Stage.h"

using namespace mlir;
using namespace llvmjit::trace;

namespace llvmjit {

#define GEN_PASS_DEF_BUFFERIZE
#include "llvmjit/Transforms/Passes.h.inc"

namespace {

class Bufferizer {
public:
  explicit Bufferizer(Block &body) : body(body), builder(body.getParentOp()) {}

  void run() {
    for (Operation &op : body) {
      op.walk([&](Operation *inner) {
        for (Value operand : inner->getOperands())
          lastUser[operand] = &op;
      });
      if (auto call = dyn_cast<CallOp>(op); call && call.getAliasing()) {
        aliased.insert_range(call.getOperands());
        aliased.insert_range(call.getResults());
      }
    }
    for (Operation &op : llvm::make_early_inc_range(body)) {
      builder.setInsertionPoint(&op);
      if (auto kernel = dyn_cast<KernelOp>(op)) {
        bufferize(kernel);
      } else if (auto call = dyn_cast<CallOp>(op)) {
        bufferize(call);
      } else if (isa<MaterializeOp>(op)) {
        // The fuser leaves out those that have nothing to store.
        replace(op.getResult(0), allocate(op.getResult(0)));
      }
    }
    for (Operation *op : retired)
      op->erase();
    eraseDeadOps(body);
  }

private:
  bool diesAt(Value buffer, Operation *op) const {
    return lastUser.lookup(buffer) == op && !isa<BlockArgument>(buffer) &&
           !aliased.contains(buffer);
  }

  void replace(Value value, Value buffer) {
    lastUser[buffer] = lastUser.lookup(value);
    if (aliased.erase(value))
      aliased.insert(buffer);
    value.replaceAllUsesWith(buffer);
  }

  Value allocate(Value like, Value reuse = {}) {
    return AllocOp::create(builder, like.getLoc(), like.getType(), ExprAttr(), reuse);
  }

  Value copy(Value source) {
    Value buffer = allocate(source);
    if (typeOf(source).isEmpty())
      return buffer;
    Location loc = source.getLoc();
    auto kernel = KernelOp::create(builder, loc, TypeRange());
    OpBuilder inside = OpBuilder::atBlockEnd(&kernel.getRegion().emplaceBlock());
    Stage stage(WriteOp::create(inside, loc, buffer, identityMap(typeOf(source).getRank()), source,
                                ValueRange(), CombinerAttr()));
    stage.setShared(stage.parallelDims());
    YieldOp::create(inside, loc, ValueRange());
    return buffer;
  }

  void bufferize(CallOp call) {
    for (auto [number, result] : llvm::zip(call.getWrites(), call.getWritten())) {
      Value buffer = call.getOperand(number);
      bool isOwn = isa<BlockArgument>(buffer) ? call.getVisible() : lastUser.lookup(buffer) == call;
      if (!isOwn)
        call->setOperand(number, buffer = copy(buffer));
      replace(result, buffer);
    }
  }

  /// A buffer of the same size that the kernel is done with, element by element, when `stages`
  /// reaches its member `writer`.
  Value findReuse(KernelOp kernel, ArrayRef<Stage> stages, const Stage &writer) {
    trace::TensorType type = typeOf(writer.target);
    for (const Access &read : writer.reads()) {
      trace::TensorType old = typeOf(read.tensor);
      auto isSafe = [&](const Stage &reader) {
        if (&reader <= &writer)
          return mayOverwrite(writer, reader, read.tensor);
        return llvm::none_of(reader.reads(),
                             [&](const Access &other) { return other.tensor == read.tensor; });
      };
      if (Value(read.tensor).getParentBlock() == &body && diesAt(read.tensor, kernel) &&
          old.getElementType() == type.getElementType() &&
          old.getLayout().extent() == type.getLayout().extent() && llvm::all_of(stages, isSafe)) {
        lastUser.erase(read.tensor);
        return read.tensor;
      }
    }
    return {};
  }

  void bufferize(KernelOp kernel) {
    std::vector<Stage> stages;
    for (Operation &op : *kernel.getBody())
      if (isa<MaterializeOp, UpdateOp>(op))
        stages.emplace_back(&op);
    Operation *yield = kernel.getBody()->getTerminator();
    SmallVector<Value> buffers;
    for (const Stage &stage : stages) {
      builder.setInsertionPoint(kernel);
      if (auto update = dyn_cast<UpdateOp>(stage.op)) {
        Value dest = update.getDest();
        buffers.push_back(update.getVisible() || diesAt(dest, kernel) ? dest : copy(dest));
      } else if (llvm::is_contained(yield->getOperands(), stage.target)) {
        buffers.push_back(allocate(stage.target, findReuse(kernel, stages, stage)));
      } else {
        builder.setInsertionPoint(stage.op);
        buffers.push_back(allocate(stage.target));
      }
    }
    for (auto [stage, buffer] : llvm::zip(stages, buffers)) {
      Operation *op = stage.op;
      auto update = dyn_cast<UpdateOp>(op);
      // A second visible update of one input named the first one's result, which is gone now.
      if (update && update.getVisible())
        buffer = update.getDest();
      builder.setInsertionPoint(op);
      WriteOp write =
          update ? WriteOp::create(builder, op->getLoc(), buffer, update.getMap(),
                                   update.getValue(), update.getIndices(), update.getCombinerAttr())
                 : WriteOp::create(builder, op->getLoc(), buffer,
                                   identityMap(typeOf(buffer).getRank()), op->getOperand(0),
                                   ValueRange(), CombinerAttr());
      write->setDiscardableAttrs(op->getDiscardableAttrDictionary());
      op->getResult(0).replaceAllUsesWith(buffer);
      retired.push_back(op);
      op->dropAllReferences();
      op->moveBefore(kernel);
    }
    for (auto [result, buffer] : llvm::zip(kernel.getResults(), yield->getOperands()))
      replace(result, buffer);
    yield->setOperands({});
    builder.setInsertionPoint(kernel);
    KernelOp::create(builder, kernel.getLoc(), TypeRange())
        .getRegion()
        .takeBody(kernel.getRegion());
    retired.push_back(kernel);
  }

  /// Erased last, so that no new op takes the address of one that `lastUser` holds.
  SmallVector<Operation *> retired;
  Block &body;
  OpBuilder builder;
  DenseMap<Value, Operation *> lastUser;
  DenseSet<Value> aliased;
};

struct Bufferize : impl::BufferizeBase<Bufferize> {
  void runOnOperation() override { Bufferizer(*getOperation().getBody()).run(); }
};

} // namespace
} // namespace llvmjit
