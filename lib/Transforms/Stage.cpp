// What a stage reads, and in which order its loops should run.

#include "llvmjit/Transforms/Stage.h"

#include "llvmjit/Support/Bounds.h"
#include "llvmjit/Transforms/Blocking.h"

#include <set>

using namespace mlir;
using namespace llvmjit::trace;

namespace llvmjit {

static constexpr StringLiteral sharedName = "shared";
/// Until values are placed, a stage's evaluations reach back to the graph's inputs.
static constexpr size_t maxOrderEvaluations = 256;

Expr Access::address() const {
  trace::TensorType type = typeOf(tensor);
  return dot(position, type.isPlaced() ? type.getStrides() : contiguousStrides(type.getSizes()));
}

Stage::Stage(Operation *op) : op(op) {
  auto readScatter = [&](auto scatter) {
    value = scatter.getValue();
    map = scatter.getMap();
    indices = scatter.getIndices();
    combiner = scatter.getCombiner();
  };
  if (auto write = dyn_cast<WriteOp>(op)) {
    target = write.getDest();
    readScatter(write);
  } else if (target = op->getResult(0); auto update = dyn_cast<UpdateOp>(op)) {
    readScatter(update);
  } else {
    value = isReduction(op) ? target : op->getOperand(0);
    map = identityMap(typeOf(value).getRank());
  }
  if (auto reduce = value.getDefiningOp<ReduceOp>()) {
    value = reduce.getInput();
    sizes = typeOf(value).getSizes();
    combiner = reduce.getCombiner();
    reduced.emplace(reduce.getDims().begin(), reduce.getDims().end());
    triangle = reduce.getTriangle().value_or(triangle);
    Exprs kept = identityMap(sizes.size());
    for (unsigned dim : llvm::reverse(*reduced))
      kept.erase(kept.begin() + dim);
    map = compose(map, kept, {});
  } else if ((contraction = value.getDefiningOp<ContractOp>())) {
    value = nullptr;
    sizes = contraction.getSizes();
    combiner = Combiner::sum;
    reduced =
        llvm::to_vector<6>(llvm::seq<unsigned>(contraction.getType().getRank(), sizes.size()));
    triangle = contraction.getTriangle().value_or(triangle);
  } else {
    sizes = typeOf(value).getSizes();
  }
  map = compose(map, identityMap(sizes.size()), sizes);
}

std::vector<Access> Stage::evaluations(size_t limit) const {
  std::vector<Access> found;
  std::set<std::pair<void *, Exprs>> seen;
  auto visit = [&](Value operand, Exprs position) {
    if (seen.emplace(operand.getAsOpaquePointer(), position).second)
      found.push_back({operand, std::move(position)});
  };
  Exprs start = ownPosition(sizes);
  if (value)
    visit(value, start);
  for (unsigned operand = 0; contraction && operand < 2; ++operand)
    visit(contraction->getOperand(operand), ContractOp(contraction).getMap(operand));
  for (Value index : indices)
    visit(index, typeOf(index).getRank() ? start : Exprs());
  unsigned nextIndex = indices.size();
  for (size_t i = 0; i < found.size() && found.size() < limit; ++i)
    if (Operation *lazy = found[i].tensor.getDefiningOp(); isLazy(lazy))
      forEachOperand(lazy, Exprs(found[i].position), sizes, nextIndex, visit);
  return found;
}

std::vector<Access> Stage::reads(size_t limit) const {
  std::vector<Access> found = evaluations(limit);
  std::erase_if(found, [](const Access &access) { return isLazy(access.tensor.getDefiningOp()); });
  return found;
}

Exprs ownPosition(const Exprs &sizes) {
  Exprs position = identityMap(sizes.size());
  return compose(position, position, sizes);
}

// As in TensorIterator::reorder_dimensions: the first access that moves along both of two
// dimensions says which is the inner one. Accesses that move along more dimensions are asked first.
Dims Stage::loopOrder(bool followWrite) const {
  if (contraction && Blocking::isSet(contraction))
    return Blocking(contraction).order;
  std::vector<Access> accesses = reads(maxOrderEvaluations);
  if (followWrite)
    accesses.insert(accesses.begin(), write());
  std::vector<std::vector<double>> steps;
  for (const Access &access : accesses) {
    Expr address = access.address();
    std::vector<double> &step = steps.emplace_back();
    for (unsigned dim = 0; dim < sizes.size(); ++dim)
      step.push_back(estimate(strideAlong(address, dim).value_or(0)));
    // Where whole rows are picked by an index tensor or a division, the picking loops are outer.
    for (unsigned dim = 0; dim < sizes.size() && llvm::is_contained(step, 1.0); ++dim)
      if (!step[dim] && (address.usesDim(dim) || address.uses(Atom::Kind::Index)))
        step[dim] = std::numeric_limits<double>::max();
  }
  llvm::stable_sort(steps, [](const auto &a, const auto &b) {
    return llvm::count(a, 0.0) < llvm::count(b, 0.0);
  });
  auto compare = [&](unsigned a, unsigned b) {
    for (const std::vector<double> &step : steps)
      if (step[a] && step[b] && step[a] != step[b])
        return step[a] > step[b] ? 1 : -1;
    return 0;
  };
  Dims order;
  for (unsigned dim = 0; dim < sizes.size(); ++dim) {
    if (sizes[dim] == 1)
      continue;
    size_t place = order.size();
    for (size_t i = order.size(); i && compare(dim, order[i - 1]) >= 0; --i)
      if (compare(dim, order[i - 1]) > 0)
        place = i - 1;
    order.insert(order.begin() + place, dim);
  }
  return order;
}

bool Stage::isParallel(unsigned dim) const {
  if (reduced)
    return !llvm::is_contained(*reduced, dim);
  return indices.empty() || llvm::any_of(map, [&](const Expr &index) {
           Expr rest = index - Expr::dim(dim);
           return !rest.uses(Atom::Kind::Dim) && !rest.uses(Atom::Kind::Index);
         });
}

Dims Stage::parallelDims() const {
  Dims dims = loopOrder();
  llvm::erase_if(dims, [&](unsigned dim) { return !isParallel(dim); });
  return dims;
}

Dims Stage::shared() const {
  auto dims = op->getAttrOfType<DenseI32ArrayAttr>(sharedName);
  return dims ? Dims(dims.asArrayRef().begin(), dims.asArrayRef().end()) : Dims();
}

void Stage::setShared(const Dims &dims) const {
  op->setAttr(sharedName, DenseI32ArrayAttr::get(op->getContext(),
                                                 SmallVector<int32_t>(dims.begin(), dims.end())));
}

unsigned costOf(Operation *op) {
  if (auto elementwise = dyn_cast<ElementwiseOpInterface>(op))
    return elementwise.getCost();
  if (auto reindex = dyn_cast<ReindexOp>(op))
    return reindex.getOtherwise() ? 2 : 0;
  return isa<IndexOp>(op);
}

Exprs applyMap(const Exprs &map, const Exprs &position, const Exprs &indices, const Exprs &sizes) {
  if (indices.empty())
    return compose(map, position, sizes);
  Exprs result;
  for (const Expr &index : map)
    result.push_back(simplify(index.substitute([&](const Atom &atom) -> std::optional<Expr> {
      if (atom.isSymbol())
        return std::nullopt;
      return (atom.kind == Atom::Kind::Dim ? position : indices)[atom.id];
    }),
                              sizes));
  return result;
}

void forEachOperand(Operation *op, const Exprs &position, const Exprs &sizes, unsigned &nextIndex,
                    function_ref<void(Value, Exprs)> visit) {
  ValueRange aligned = op->getOperands();
  if (auto reindex = dyn_cast<ReindexOp>(op)) {
    Exprs indices(reindex.getIndices().size());
    for (Expr &index : indices)
      index = Expr::index(nextIndex++);
    visit(reindex.getSource(), applyMap(reindex.getMap(), position, indices, sizes));
    aligned = aligned.drop_front();
  }
  for (Value operand : aligned)
    visit(operand, typeOf(operand).getRank() ? position : Exprs());
}

bool mayOverwrite(const Stage &writer, const Stage &reader, Value old) {
  bool inStep = !writer.reduced && writer.indices.empty() && reader.sizes == writer.sizes &&
                reader.shared() == writer.shared();
  Expr address = writer.write().address();
  return llvm::all_of(reader.reads(), [&](const Access &read) {
    return read.tensor != old || (inStep && read.address() == address);
  });
}

void eraseDeadOps(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
    if (auto call = dyn_cast<CallOp>(op);
        call ? call.getRemovable() && call.use_empty() : isOpTriviallyDead(&op))
      op.erase();
}

} // namespace llvmjit
