// Rules for matrix products.
//
// `matmul` and `linear` are taken whole. Their parts fold the batch dimensions into one, and a
// product would then share no loops with the ops around it.

#include "Arguments.h"
#include "Families.h"
#include "Formulas.h"

namespace llvmjit::importer {
namespace {

/// `a @ b` as `torch.matmul` defines it, in the math type.
Val multiply(const Op &op, const Val &a, const Val &b) {
  bool hasRows = a.rank() > 1, hasColumns = b.rank() > 1;
  auto batchOf = [](const Val &x) {
    return Exprs(x.sizes().begin(), x.sizes().end() - std::min(x.rank(), 2U));
  };
  Exprs sizes = op.emitter.broadcast(batchOf(a), batchOf(b));
  auto readBatch = [&, rank = sizes.size()](const Val &x) {
    Factor factor{x, batchOf(x)};
    for (auto [dim, index] : llvm::enumerate(factor.map))
      index = index == 1 ? 0 : Expr::dim(dim + rank - factor.map.size());
    return factor;
  };
  auto addDim = [&](const Expr &size) {
    sizes.push_back(size);
    return Expr::dim(sizes.size() - 1);
  };
  Factor lhs = readBatch(a), rhs = readBatch(b);
  Expr term = Expr::dim(sizes.size() + hasRows + hasColumns);
  if (hasRows)
    lhs.map.push_back(addDim(a.size(a.rank() - 2)));
  lhs.map.push_back(term);
  rhs.map.push_back(term);
  if (hasColumns)
    rhs.map.push_back(addDim(b.sizes().back()));
  assume(op, eq(a.sizes().back(), b.size(b.rank() - 1 - hasColumns)));
  addDim(a.sizes().back());
  return contract(lhs, rhs, sizes, 1);
}

/// For the operators that do not broadcast their batches.
Val multiplyOperands(const Op &op, const char *first, const char *second) {
  Val a = op.tensor(first), b = op.tensor(second);
  if (a.rank() == 3)
    assume(op, eq(a.size(0), b.size(0)));
  return multiply(op, a, b);
}

Rule productOf(const char *second) {
  return [=](Op &op) { return multiplyOperands(op, "self", second); };
}

/// `beta * self + alpha * (first @ second)`. A factor of zero hides a NaN, so both must be fixed.
Rule addProductOf(const char *first, const char *second) {
  return [=](Op &op) {
    std::optional<double> alpha = op.fixedNumber("alpha"), beta = op.fixedNumber("beta");
    require(alpha.value_or(0) != 0 && beta, "its factors may be zero");
    Val total = multiplyOperands(op, first, second);
    DType type = total.dtype();
    Val addend = op.value("self", type).broadcastTo(total.sizes());
    total = scaleBy(op, "alpha", type, total);
    return *beta == 0 ? total : total + scaleBy(op, "beta", type, addend);
  };
}

Results linear(Op &op) {
  Val weight = op.tensor("weight");
  require(weight.rank() == 2, "its weight is no matrix");
  Val total = multiply(op, op.tensor("input"), weight.permute({1, 0}));
  if (!op.has("bias"))
    return total;
  return total + op.value("bias", total.dtype()).broadcastTo(total.sizes());
}

} // namespace

void addProductRules(RuleTable &rules) {
  rules["mm"] = rules["bmm"] = productOf("mat2");
  rules["mv"] = productOf("vec");
  rules["dot"] = productOf("tensor");
  rules["addmm"] = addProductOf("mat1", "mat2");
  rules["addmv"] = addProductOf("mat", "vec");
  rules["baddbmm"] = addProductOf("batch1", "batch2");
  rules["matmul"] = [](Op &op) { return multiply(op, op.tensor("self"), op.tensor("other")); };
  rules["linear"] = linear;
}

} // namespace llvmjit::importer
