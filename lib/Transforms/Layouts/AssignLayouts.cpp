// One forward pass, so that each choice knows the layouts of all that it reads.

#include "../Frozen.h"
#include "Contraction.h"
#include "llvmjit/Transforms/Passes.h"

using namespace mlir;
using namespace llvmjit::trace;
using namespace llvmjit::layouts;

namespace llvmjit {

#define GEN_PASS_DEF_ASSIGNLAYOUTS
#include "llvmjit/Transforms/Passes.h.inc"

namespace {

/// A stored value is laid out like what it is computed from.
void followReads(MaterializeOp op) {
  Stage stage(op);
  std::vector<unsigned> order;
  for (unsigned dim : stage.loopOrder(/*followWrite=*/false))
    if (const auto *kept = llvm::find(ArrayRef(stage.map), Expr::dim(dim));
        kept != ArrayRef(stage.map).end())
      order.push_back(kept - stage.map.data());
  op.getResult().setType(op.getType().placed(denseStrides(op.getType().getSizes(), order)));
}

/// If `result` is soon stored with fixed strides, its dimension that is innermost there.
std::optional<unsigned> findWantedAxis(MaterializeOp result) {
  constexpr unsigned maxDistance = 32;
  Operation *end = result;
  for (unsigned distance = 0; result.getAnyLayout() && distance < maxDistance; ++distance) {
    if (end->use_empty() || !isLazy(end = *end->user_begin()))
      break;
  }
  auto stored = dyn_cast<MaterializeOp>(end);
  if (!stored || stored.getAnyLayout())
    return std::nullopt;
  const Exprs &strides = stored.getType().getStrides();
  Stage stage(stored);
  std::vector<Access> accesses = stored == result ? std::vector{stage.write()} : stage.reads();
  for (auto [inner, stride] : llvm::enumerate(strides))
    for (const Access &access : accesses)
      for (auto [dim, index] : llvm::enumerate(access.position))
        if (stride == 1 && access.tensor == result && index == Expr::dim(inner))
          return dim;
  return std::nullopt;
}

class Assigner {
public:
  Assigner(GraphOp graph, const Target &target) : frozen(findFrozen(graph)), target(target) {}

  void visit(MaterializeOp op) {
    if (auto contraction = op.getInput().getDefiningOp<ContractOp>())
      plan(contraction, op);
    else if (op.getAnyLayout())
      followReads(op);
  }

private:
  Source describe(ContractOp op, unsigned operand) const {
    Value tensor = op.getOperand(operand);
    auto stored = tensor.getDefiningOp<MaterializeOp>();
    bool isFree = stored && stored.getAnyLayout() && op.getLhs() != op.getRhs();
    return {typeOf(tensor), op.getMap(operand), isFree, frozen.contains(tensor),
            isa<BlockArgument>(tensor)};
  }

  const Plan &planFor(ContractOp op, MaterializeOp result) {
    Problem problem{op.getSizes(),
                    op.getType().getRank(),
                    {describe(op, 0), describe(op, 1)},
                    findWantedAxis(result)};
    Builder builder(op);
    SmallVector<Attribute> key = {op.getType().getSizesAttr(), op.getTermsAttr(),
                                  op.getLhsMapAttr(), op.getRhsMapAttr(),
                                  builder.getI64IntegerAttr(problem.wantedAxis.value_or(-1))};
    for (const Source &source : problem.sources)
      key.append({TypeAttr::get(source.type),
                  builder.getDenseBoolArrayAttr({source.isFree, source.isFrozen, source.isCold})});
    std::optional<Plan> &plan = plans[builder.getArrayAttr(key)];
    if (!plan)
      plan = planContraction(problem, target);
    return *plan;
  }

  void plan(ContractOp op, MaterializeOp result) {
    const Plan &plan = planFor(op, result);
    const Exprs &sizes = plan.problem.sizes;
    op.setTerms(Exprs(sizes.begin() + plan.problem.rank, sizes.end()));
    for (unsigned operand : {0, 1}) {
      Value source = op.getOperand(operand);
      applyForm(op, operand, plan.problem, plan.forms[operand], plan.blocking,
                plan.inPanels == operand);
      if (auto stored = source.getDefiningOp<MaterializeOp>();
          stored && op.getOperand(operand) == source)
        stored.setAnyLayout(false);
    }
    plan.blocking.setOn(op);

    trace::TensorType type = op.getType();
    type = type.placed(spreadStrides(type.getSizes(), plan.resultOrder, plan.resultRun,
                                     byteSize(type.getDType())));
    unsigned axis = plan.blocking.axis;
    if (result.getAnyLayout()) {
      result.getResult().setType(type);
      result.setAnyLayout(false);
    } else if (axis < type.getRank() && result.getType().getStrides()[axis] != 1) {
      OpBuilder builder(result);
      result.getInputMutable().assign(MaterializeOp::create(builder, op.getLoc(), type, op));
    }
  }

  DenseSet<Value> frozen;
  const Target &target;
  DenseMap<Attribute, std::optional<Plan>> plans;
};

struct AssignLayouts : impl::AssignLayoutsBase<AssignLayouts> {
  using AssignLayoutsBase::AssignLayoutsBase;

  void runOnOperation() override {
    GraphOp graph = getOperation();
    for (ContractOp op : graph.getOps<ContractOp>()) {
      if (!typeOf(op.getLhs()).isPlaced() || !typeOf(op.getRhs()).isPlaced()) {
        op.emitOpError("expected operands with strides; run --trace-place-values first");
        return signalPassFailure();
      }
    }
    Target target = vectorBits ? Target::typical(vectorBits) : Target::host();
    Assigner assigner(graph, target);
    auto stored = llvm::to_vector(graph.getOps<MaterializeOp>());
    for (MaterializeOp op : stored)
      assigner.visit(op);
    for (MaterializeOp op : stored)
      op.setAnyLayout(false);
  }
};

} // namespace
} // namespace llvmjit
