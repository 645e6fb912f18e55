// Lowers guards, effects and exits; Runtime/Abi.h gives the interface of a frame function.

#include "Trace/Trace.h"
#include "llvmjit/Conversion/Passes.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace llvmjit::trace;

namespace llvmjit {

#define GEN_PASS_DEF_CONVERTFRAMETOLLVM
#include "llvmjit/Conversion/Passes.h.inc"

namespace {

class FrameLowering {
public:
  explicit FrameLowering(FrameOp frame)
      : builder(frame), loc(frame.getLoc()), pointer(builder.getType<LLVM::LLVMPointerType>()) {
    function = LLVM::LLVMFuncOp::create(builder, loc, frame.getSymName(), typeOfFunction(4));
    Block *entry = function.addEntryBlock(builder);
    anchor = exit = builder.createBlock(&function.getBody(), {}, pointer, loc);
    LLVM::ReturnOp::create(builder, loc, exit->getArgument(0));
    builder.setInsertionPointToStart(entry);
    int64_t mostValues = 0;
    frame.walk([&](Operation *op) {
      if (isa<EffectOp, ExitOp>(op))
        mostValues = std::max<int64_t>(mostValues, op->getNumOperands() + 1);
    });
    if (mostValues)
      array = LLVM::AllocaOp::create(builder, loc, pointer, pointer, integer(mostValues));
    words[frame.getBody()->getArgument(0)] = function.getArgument(3);
    lower(*frame.getBody());
    LLVM::BrOp::create(builder, loc, null(), exit);
  }

private:
  LLVM::LLVMFunctionType typeOfFunction(size_t arguments) const {
    return LLVM::LLVMFunctionType::get(pointer, SmallVector<Type>(arguments, pointer));
  }
  Value context() { return function.getArgument(0); }
  Value helpers() { return function.getArgument(2); }
  Value null() { return LLVM::ZeroOp::create(builder, loc, pointer); }
  Value integer(int64_t value) {
    return LLVM::ConstantOp::create(builder, loc, builder.getI64Type(), value);
  }
  Value offset(Value base, int64_t bytes) {
    return LLVM::GEPOp::create(builder, loc, pointer, builder.getI8Type(), base,
                               LLVM::GEPArg(int32_t(bytes)));
  }
  Value element(Value base, int64_t index) { return offset(base, index * int64_t(sizeof(void *))); }
  Value slot(int64_t index) { return element(function.getArgument(1), index); }
  Value load(Value address) { return LLVM::LoadOp::create(builder, loc, pointer, address); }
  void store(Value word, Value address) { LLVM::StoreOp::create(builder, loc, word, address); }
  Value compare(bool differs, Value a, Value b) {
    return LLVM::ICmpOp::create(builder, loc,
                                differs ? LLVM::ICmpPredicate::ne : LLVM::ICmpPredicate::eq, a, b);
  }
  Block *newBlock() {
    auto *block = new Block;
    block->insertBefore(anchor);
    return block;
  }

  /// Leaving is rare, so what it returns is computed out of line.
  void leaveUnless(Value condition, function_ref<Value()> blamed) {
    Block *next = newBlock(), *failed = new Block;
    function.getBody().push_back(failed);
    LLVM::CondBrOp::create(builder, loc, condition, next, failed);
    builder.setInsertionPointToStart(failed);
    LLVM::BrOp::create(builder, loc, blamed(), exit);
    builder.setInsertionPointToStart(next);
  }

  Value callHelper(int64_t helper, ValueRange arguments) {
    SmallVector<Value> operands = {load(element(helpers(), helper)), context()};
    llvm::append_range(operands, arguments);
    return LLVM::CallOp::create(builder, loc, typeOfFunction(arguments.size() + 1), operands)
        .getResult();
  }

  Value lowerField(FieldOp op, Value object) {
    Value address = offset(object, int64_t(op.getOffset()));
    if (!op.getNarrow())
      return load(address);
    Value narrow = LLVM::LoadOp::create(builder, loc, builder.getI32Type(), address);
    return LLVM::IntToPtrOp::create(builder, loc, pointer, narrow);
  }

  // The slot is cleared first, so that guards that fail halfway leave nothing marked as passed.
  void lowerCached(UnlessCachedOp op, Value version) {
    Block *check = newBlock(), *miss = new Block, *next = new Block;
    LLVM::CondBrOp::create(builder, loc, compare(false, version, load(slot(op.getSlot()))), check,
                           miss);
    builder.setInsertionPointToStart(check);
    LLVM::CondBrOp::create(builder, loc, compare(true, version, null()), next, miss);
    next->insertBefore(anchor);
    // The slow path goes at the very end.
    auto *end = new Block;
    function.getBody().push_back(miss);
    function.getBody().push_back(end);
    Block *outer = std::exchange(anchor, end);
    builder.setInsertionPointToStart(miss);
    store(null(), slot(op.getSlot()));
    lower(*op.getBody());
    LLVM::BrOp::create(builder, loc, end);
    builder.setInsertionPointToStart(end);
    store(version, slot(op.getSlot()));
    LLVM::BrOp::create(builder, loc, next);
    anchor = outer;
    builder.setInsertionPointToStart(next);
  }

  Value lowerArrayCall(int64_t helper, ValueRange values) {
    for (auto [index, value] : llvm::enumerate(values))
      store(value, element(array, int64_t(index)));
    Value count = LLVM::IntToPtrOp::create(builder, loc, pointer, integer(int64_t(values.size())));
    Value result = callHelper(helper, {array, count});
    leaveUnless(compare(true, result, null()), [&] { return slot(0); });
    return result;
  }

  void lower(Block &block) {
    for (Operation &op : block) {
      auto in = llvm::map_to_vector(op.getOperands(), [&](Value word) { return words.at(word); });
      Value result;
      llvm::TypeSwitch<Operation *>(&op)
          .Case([&](FieldOp field) { result = lowerField(field, in[0]); })
          .Case([&](SlotOp read) { result = load(slot(read.getSlot())); })
          .Case([&](KeepOp keep) { store(in[0], slot(keep.getSlot())); })
          .Case([&](InvokeOp invoke) { result = callHelper(invoke.getHelper(), in); })
          .Case([&](UnlessCachedOp cached) { lowerCached(cached, in[0]); })
          .Case<EffectOp, ExitOp>([&](auto call) { result = lowerArrayCall(call.getHelper(), in); })
          .Case([&](ExpectOp expect) {
            leaveUnless(compare(expect.getDiffers(), in[0], in.size() > 1 ? in[1] : null()),
                        [&] { return slot(expect.getBlame()); });
          })
          .Case([&](InspectOp inspect) {
            Value blamed = LLVM::CallOp::create(
                               builder, loc, typeOfFunction(4), inspect.getCallee(),
                               ValueRange{context(), slot(inspect.getSlot()), helpers(), in[0]})
                               .getResult();
            leaveUnless(compare(false, blamed, null()), [&] { return blamed; });
          });
      if (op.getNumResults())
        words[op.getResult(0)] = result;
    }
  }

  OpBuilder builder;
  Location loc;
  Type pointer;
  LLVM::LLVMFuncOp function;
  /// The block that returns, and the one that new blocks go before.
  Block *exit = nullptr, *anchor = nullptr;
  Value array;
  DenseMap<Value, Value> words;
};

struct ConvertFrameToLLVM : impl::ConvertFrameToLLVMBase<ConvertFrameToLLVM> {
  void runOnOperation() override {
    for (FrameOp frame : llvm::make_early_inc_range(getOperation().getOps<FrameOp>())) {
      WalkResult walk = frame.getBody()->walk([](Operation *op) {
        if (isa<FieldOp, SlotOp, KeepOp, InvokeOp, UnlessCachedOp, EffectOp, ExitOp, ExpectOp,
                InspectOp>(op))
          return WalkResult::advance();
        return WalkResult(op->emitOpError("does not belong in a trace.frame"));
      });
      if (walk.wasInterrupted())
        return signalPassFailure();
      FrameLowering lowering(frame);
      frame.erase();
    }
  }
};

} // namespace
} // namespace llvmjit
