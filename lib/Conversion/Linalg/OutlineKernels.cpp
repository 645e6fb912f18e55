// Replaces each trace.kernel by a launch of a function.

#include "OutlinedKernel.h"
#include "llvmjit/Conversion/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace llvmjit::trace;

namespace llvmjit {

#define GEN_PASS_DEF_OUTLINEKERNELS
#include "llvmjit/Conversion/Passes.h.inc"

namespace {

llvm::hash_code hashOf(func::FuncOp function) {
  llvm::hash_code hash = 0;
  function.getBody().walk([&](Operation *op) {
    hash = llvm::hash_combine(
        hash, OperationEquivalence::computeHash(op, OperationEquivalence::ignoreHashValue,
                                                OperationEquivalence::ignoreHashValue,
                                                OperationEquivalence::IgnoreLocations));
  });
  return hash;
}

struct OutlineKernels : impl::OutlineKernelsBase<OutlineKernels> {
  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    DenseMap<llvm::hash_code, SmallVector<func::FuncOp, 1>> known;
    for (GraphOp graph : llvm::to_vector(getOperation().getOps<GraphOp>())) {
      for (KernelOp kernel : llvm::make_early_inc_range(graph.getOps<KernelOp>())) {
        if (kernel.getNumResults() || kernel.getOps<WriteOp>().empty()) {
          kernel.emitOpError("expected trace.write stages; run --trace-bufferize first");
          return signalPassFailure();
        }
        outline(kernel, symbols, known);
      }
    }
  }

  static void outline(KernelOp kernel, SymbolTable &symbols,
                      DenseMap<llvm::hash_code, SmallVector<func::FuncOp, 1>> &known) {
    Location loc = kernel.getLoc();
    OpBuilder builder(kernel);
    auto function = func::FuncOp::create(loc, "kernel", builder.getFunctionType({}, {}));
    Block *entry = function.addEntryBlock();
    Schedule schedule(kernel);
    OutlinedKernel contents(schedule, *entry, loc);
    for (const Nest &nest : schedule.nests)
      nest.leader().contraction ? emitContraction(contents, nest.leader())
                                : emitNest(contents, nest);
    contents.builder.setInsertionPointToEnd(entry);
    func::ReturnOp::create(contents.builder, loc);
    function.setType(builder.getFunctionType(entry->getArgumentTypes(), {}));

    SmallVector<func::FuncOp, 1> &similar = known[hashOf(function)];
    auto *twin = llvm::find_if(similar, [&](func::FuncOp other) {
      return OperationEquivalence::isRegionEquivalentTo(&function.getBody(), &other.getBody(),
                                                        OperationEquivalence::IgnoreLocations);
    });
    if (twin == similar.end()) {
      function.setName("kernel_" + std::to_string(known.size() - 1));
      symbols.insert(similar.emplace_back(function));
    } else {
      std::exchange(function, *twin).erase();
    }
    LaunchOp::create(builder, loc, function.getName(), contents.tensors, contents.offsets,
                     contents.symbols, product(schedule.counts), schedule.work,
                     contents.scratchBytes);
    kernel.erase();
  }
};

} // namespace
} // namespace llvmjit
