// Contractions as ordinary reductions, for a target that has no register blocks.

#include "llvmjit/Transforms/Passes.h"
#include "llvmjit/Transforms/SumOfProducts.h"

using namespace mlir;
using namespace llvmjit::trace;

namespace llvmjit {

#define GEN_PASS_DEF_EXPANDCONTRACTIONS
#include "llvmjit/Transforms/Passes.h.inc"

Value createSumOfProducts(OpBuilder &builder, Location loc, Value lhs, const Exprs &lhsMap,
                          Value rhs, const Exprs &rhsMap, const Exprs &sizes, size_t summed) {
  auto read = [&](Value tensor, const Exprs &map) {
    return createCast(builder, loc, createReindex(builder, loc, tensor, sizes, map),
                      mathType(typeOf(tensor).getDType()));
  };
  SmallVector<Value> factors = {read(lhs, lhsMap), read(rhs, rhsMap)};
  Value products = createElementwise(builder, loc, MulOp::getOperationName(), factors,
                                     typeOf(factors[0]).getElementType());
  auto rank = int32_t(sizes.size());
  return createReduce(builder, loc, Combiner::sum, products,
                      llvm::to_vector(llvm::seq(rank - int32_t(summed), rank)));
}

namespace {

struct ExpandContractions : impl::ExpandContractionsBase<ExpandContractions> {
  void runOnOperation() override {
    for (ContractOp op : llvm::make_early_inc_range(getOperation().getOps<ContractOp>())) {
      OpBuilder builder(op);
      op.replaceAllUsesWith(createSumOfProducts(builder, op.getLoc(), op.getLhs(), op.getLhsMap(),
                                                op.getRhs(), op.getRhsMap(), op.getSizes(),
                                                op.getTerms().size()));
      op.erase();
    }
  }
};

} // namespace
} // namespace llvmjit
