// Lowers a graph to the native function that runs it; Runtime/Abi.h gives the interface.

#include "ExprEmitter.h"
#include "Lowering.h"
#include "llvmjit/Conversion/GraphLayout.h"
#include "llvmjit/Conversion/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

#include <map>

using namespace mlir;
using namespace llvmjit::trace;

namespace llvmjit {

#define GEN_PASS_DEF_CONVERTGRAPHTOLLVM
#include "llvmjit/Conversion/Passes.h.inc"

namespace {

constexpr int64_t maxStackArena = 16 << 10;

class GraphLowering {
public:
  explicit GraphLowering(GraphOp graph)
      : graph(graph), layout(graph), builder(graph), loc(graph.getLoc()),
        pointer(builder.getType<LLVM::LLVMPointerType>()), i32(builder.getI32Type()),
        i64(builder.getI64Type()) {}

  LogicalResult run() {
    function =
        LLVM::LLVMFuncOp::create(builder, loc, graph.getSymName(),
                                 LLVM::LLVMFunctionType::get(i32, SmallVector<Type>(5, pointer)));
    Block *entry = function.addEntryBlock(builder);
    exit = builder.createBlock(&function.getBody(), {}, i32, loc);
    LLVM::ReturnOp::create(builder, loc, exit->getArgument(0));
    builder.setInsertionPointToStart(entry);
    int64_t mostArguments = 1;
    for (LaunchOp launch : graph.getOps<LaunchOp>())
      mostArguments =
          std::max<int64_t>(mostArguments, launch.getNumOperands() + launch.getSymbols().size());
    arguments = LLVM::AllocaOp::create(builder, loc, pointer, i64, constant(mostArguments));

    for (Operation &op : *graph.getBody()) {
      loc = op.getLoc();
      lower(&op);
    }
    graph.erase();
    SmallVector<Operation *> arithmetic;
    function.walk([&](Operation *op) {
      if (isa<arith::ArithDialect>(op->getDialect()))
        arithmetic.push_back(op);
    });
    return arithmetic.empty() ? success() : lowerToLLVMDialect(arithmetic, function.getContext());
  }

private:
  Value frame() { return function.getArgument(0); }
  Value data() { return function.getArgument(1); }
  Value symbols() { return function.getArgument(2); }
  Value hooks() { return function.getArgument(3); }
  Value kernels() { return function.getArgument(4); }

  Value constant(int64_t value, Type type = {}) {
    return LLVM::ConstantOp::create(builder, loc, type ? type : i64, value);
  }
  Value word(Value array, size_t index) {
    return LLVM::GEPOp::create(builder, loc, pointer, i64, array, LLVM::GEPArg(int32_t(index)));
  }
  Value load(Type type, Value address) { return LLVM::LoadOp::create(builder, loc, type, address); }

  Value emit(const Expr &expr) {
    if (std::optional<int64_t> fixed = expr.constant())
      return constant(*fixed);
    Value &value = computed[expr];
    if (!value)
      value = emitExpr(builder, loc, expr, i64,
                       [&](const Atom &symbol) { return load(i64, word(symbols(), symbol.id)); });
    return value;
  }

  Value addressOf(Value tensor, const Expr &element = 0) {
    Expr offset = element * byteSize(typeOf(tensor).getDType());
    auto slot = layout.slots.find(tensor);
    bool inArena = slot == layout.slots.end();
    Value start = inArena ? arena : load(pointer, word(data(), slot->second));
    if (inArena)
      offset += tensor.getDefiningOp<AllocOp>().getOffsetAttr().getValue();
    if (offset == 0)
      return start;
    return LLVM::GEPOp::create(builder, loc, pointer, builder.getI8Type(), start, emit(offset));
  }

  void leaveUnless(Value condition, Value status) {
    Block *next = new Block;
    next->insertBefore(exit);
    LLVM::CondBrOp::create(builder, loc, condition, next, ValueRange(), exit, status);
    builder.setInsertionPointToStart(next);
  }
  void leaveUnless(LLVM::ICmpPredicate predicate, Value value, Status status) {
    Value zero = constant(0, value.getType());
    leaveUnless(LLVM::ICmpOp::create(builder, loc, predicate, value, zero),
                constant(int64_t(status), i32));
  }

  LLVM::CallOp callPointer(Value callee, Type result, ValueRange operands) {
    auto type = LLVM::LLVMFunctionType::get(result, llvm::to_vector(operands.getTypes()));
    SmallVector<Value> all = {callee};
    llvm::append_range(all, operands);
    return LLVM::CallOp::create(builder, loc, type, all);
  }

  void callHook(size_t offset, ValueRange operands, bool mayFail = true) {
    SmallVector<Value> all = {frame()};
    llvm::append_range(all, operands);
    Value hook = load(pointer, word(hooks(), offset / sizeof(void *)));
    Value status = callPointer(hook, i32, all).getResult();
    if (mayFail)
      leaveUnless(
          LLVM::ICmpOp::create(builder, loc, LLVM::ICmpPredicate::eq, status, constant(0, i32)),
          status);
  }

  void lowerLaunch(LaunchOp launch) {
    size_t count = 0;
    for (auto [tensor, offset] : llvm::zip(launch.getTensors(), launch.getOffsets()))
      LLVM::StoreOp::create(builder, loc, addressOf(tensor, offset), word(arguments, count++));
    for (const Expr &symbol : launch.getSymbols())
      LLVM::StoreOp::create(builder, loc, emit(symbol), word(arguments, count++));
    Value kernel = load(pointer, word(kernels(), layout.kernels[launch.getKernelAttr().getAttr()]));
    Value tiles = emit(launch.getTiles());
    hasQueued |= !runsInline(launch);
    if (hasQueued)
      callHook(offsetof(RuntimeHooks, launch), {kernel, arguments, constant(int64_t(count)), tiles,
                                                emit(launch.getWork()), emit(launch.getScratch())});
    else
      callPointer(kernel, builder.getType<LLVM::LLVMVoidType>(),
                  {arguments, constant(0), tiles, LLVM::ZeroOp::create(builder, loc, pointer)});
  }

  void lowerArena(const Expr &bytes) {
    if (bytes.constant().value_or(INT64_MAX) > maxStackArena) {
      callHook(offsetof(RuntimeHooks, reserveArena), {emit(bytes), arguments});
      arena = load(pointer, arguments);
      return;
    }
    OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPointAfterValue(arguments);
    arena = LLVM::AllocaOp::create(builder, loc, pointer, builder.getI8Type(), emit(bytes),
                                   bufferAlignment);
  }

  void lower(Operation *op) {
    using Predicate = LLVM::ICmpPredicate;
    // The other ops look at tensors, or free them.
    if (!isa<LaunchOp, AllocOp, ArenaOp, GuardOp>(op) && std::exchange(hasQueued, false))
      callHook(offsetof(RuntimeHooks, join), {});
    if (auto launch = dyn_cast<LaunchOp>(op)) {
      lowerLaunch(launch);
    } else if (isa<CallOp>(op)) {
      callHook(offsetof(RuntimeHooks, call), constant(calls++));
    } else if (auto alloc = dyn_cast<AllocOp>(op)) {
      if (!alloc.getOffsetAttr())
        callHook(offsetof(RuntimeHooks, allocate), constant(layout.slots.at(alloc)));
    } else if (auto free = dyn_cast<FreeOp>(op)) {
      callHook(offsetof(RuntimeHooks, release), constant(layout.slots.at(free.getTensor())), false);
    } else if (auto reserve = dyn_cast<ArenaOp>(op)) {
      lowerArena(reserve.getBytes());
    } else if (auto guard = dyn_cast<GuardOp>(op)) {
      static constexpr Predicate tests[] = {Predicate::eq, Predicate::ne, Predicate::sge};
      leaveUnless(tests[size_t(guard.getTest())], emit(guard.getExpr()), Status::Mismatch);
    } else if (auto assertion = dyn_cast<AssertOp>(op)) {
      leaveUnless(Predicate::ne, load(builder.getI8Type(), addressOf(assertion.getCondition())),
                  assertion.getGuard() ? Status::Mismatch : Status::Rerun);
    } else if (auto bind = dyn_cast<BindOp>(op)) {
      LLVM::StoreOp::create(builder, loc, load(i64, addressOf(bind.getValue())),
                            word(symbols(), bind.getSymbol().asVariable()->id));
    } else {
      LLVM::BrOp::create(builder, loc, constant(int64_t(Status::Done), i32), exit);
    }
  }

  GraphOp graph;
  GraphLayout layout;
  OpBuilder builder;
  Location loc;
  Type pointer, i32, i64;
  LLVM::LLVMFuncOp function;
  Block *exit = nullptr;
  Value arguments, arena;
  /// The code is a straight line and a symbol is bound once, so an earlier value stays good.
  std::map<Expr, Value> computed;
  int64_t calls = 0;
  /// Kernels have been launched since the last join.
  bool hasQueued = false;
};

struct ConvertGraphToLLVM : impl::ConvertGraphToLLVMBase<ConvertGraphToLLVM> {
  void runOnOperation() override {
    for (GraphOp graph : llvm::make_early_inc_range(getOperation().getOps<GraphOp>())) {
      for (Operation &op : *graph.getBody()) {
        if (!isa<LaunchOp, CallOp, AllocOp, FreeOp, ArenaOp, GuardOp, AssertOp, BindOp, ReturnOp>(
                op)) {
          op.emitOpError("is still in the graph; run --convert-trace-to-linalg first");
          return signalPassFailure();
        }
      }
      if (failed(GraphLowering(graph).run()))
        return signalPassFailure();
    }
  }
};

} // namespace
} // namespace llvmjit
