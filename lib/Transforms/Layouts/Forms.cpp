// The layouts that an operand of a contraction can be given, and the copies that give them.

#include "Contraction.h"
#include "llvmjit/Runtime/Abi.h"
#include "llvmjit/Support/Bounds.h"

using namespace mlir;
using namespace llvmjit::trace;

namespace llvmjit::layouts {
namespace {

// For each element.
constexpr double copyCycles = 0.15, transposeCycles = 0.6, gatherCycles = 2.5;
/// For each byte of a copy too large for the cache, whose misses no arithmetic hides.
constexpr double missCycles = 0.15;
/// The price of the memory that a frozen copy keeps, for each element.
constexpr double keepCycles = 0.02;
constexpr double stageCycles = 500, cachedBytes = 1 << 19;

Form formAt(Form::Kind kind, const Problem &problem, const Expr &address) {
  Form form{kind, {}};
  double elements = 1;
  for (unsigned dim = 0; dim < problem.sizes.size(); ++dim) {
    form.steps.push_back(strideAlong(address, dim));
    elements *= form.movesAlong(dim) ? problem.size(dim) : 1;
  }
  form.bytes = elements * problem.elementBytes();
  return form;
}

/// The strides under which the source's elements are met in the order of `order`, if any are.
Exprs stridesFor(const Source &source, const Dims &order, size_t run) {
  auto depthOf = [&](unsigned dim) {
    auto reversed = llvm::reverse(order);
    return reversed.end() -
           llvm::find_if(reversed, [&](unsigned used) { return source.map[dim].usesDim(used); });
  };
  Dims dims = llvm::to_vector<6>(llvm::seq(source.type.getRank()));
  llvm::stable_sort(dims, [&](unsigned a, unsigned b) { return depthOf(a) < depthOf(b); });
  size_t inRun =
      llvm::count_if(dims, [&](unsigned dim) { return size_t(depthOf(dim)) > order.size() - run; });
  return spreadStrides(source.type.getSizes(), dims, inRun, byteSize(source.type.getDType()));
}

/// A copy of part of an operand, while its dimensions are being chosen.
struct Copy {
  Exprs sizes;
  /// From the problem's dimensions to the copy's, and back.
  Exprs position, inProblem;

  void addDim(unsigned dim, const Expr &size) {
    inProblem[dim] = Expr::dim(sizes.size());
    position.push_back(Expr::dim(dim));
    sizes.push_back(size);
  }

  /// Makes `dim` the inner part of the last dimension, so that a transposition sees long rows.
  void extendLast(unsigned dim, const Expr &size) {
    Exprs outer = identityMap(sizes.size());
    Expr last = std::exchange(outer.back(), floorDiv(outer.back(), size));
    for (Expr &index : inProblem)
      index = index.substituteDims(outer);
    inProblem[dim] = mod(last, size);
    position.back() = position.back() * size + Expr::dim(dim);
    sizes.back() *= size;
  }
};

Copy describeCopy(const Problem &problem, const Source &source, const Dims &dims) {
  Form kept = keptForm(problem, source);
  Copy copy{{}, {}, Exprs(problem.sizes.size())};
  for (auto [place, dim] : llvm::enumerate(dims)) {
    const Expr &size = problem.sizes[dim];
    if (place && std::min(dim, dims[place - 1]) >= problem.rank && kept.steps[dim] &&
        kept.steps[dims[place - 1]] == *kept.steps[dim] * size)
      copy.extendLast(dim, size);
    else
      copy.addDim(dim, size);
  }
  return copy;
}

/// Stores `view`, whose dimension `axis` is cut into panels of `width`, with the panels as a new
/// dimension at `place`. Of a last panel that is not full, the rest is never read.
Value storePanels(OpBuilder &builder, Value view, unsigned axis, unsigned place, int64_t width) {
  Location loc = view.getLoc();
  Exprs sizes = typeOf(view).getSizes();
  int64_t length = sizes[axis].constantTerm(), whole = length / width;
  sizes[axis] = width;
  sizes.insert(sizes.begin() + place, whole);
  Exprs map = identityMap(sizes.size());
  map[axis + 1] += map[place] * width;
  map.erase(map.begin() + place);
  Value panels = createReindex(builder, loc, view, sizes, map);

  Exprs allSizes = sizes;
  allSizes[place] = ceilDiv(length, width);
  auto type = trace::TensorType::get(allSizes, typeOf(view).getElementType());
  trace::TensorType placed = type.placed(contiguousStrides(allSizes));
  if (whole * width == length)
    return MaterializeOp::create(builder, loc, placed, panels);
  auto fill = [&](Value dest, const Exprs &at, Value part) -> Value {
    return UpdateOp::create(builder, loc, placed, dest, at, part, ValueRange(), CombinerAttr());
  };
  Value stored =
      MaterializeOp::create(builder, loc, placed, UndefinedOp::create(builder, loc, type));
  stored = fill(stored, identityMap(sizes.size()), panels);
  sizes[place] = 1;
  sizes[axis + 1] = length % width;
  map[axis] = Expr::dim(axis + 1) + whole * width;
  Exprs last = identityMap(sizes.size());
  last[place] = whole;
  return fill(stored, last, createReindex(builder, loc, view, sizes, map));
}

/// An earlier contraction may have made the same copy.
Value storeOnce(OpBuilder &builder, Value view, trace::TensorType type) {
  auto reindex = view.getDefiningOp<ReindexOp>();
  auto isCopy = [&](Operation *op) {
    return isa<MaterializeOp>(op) && op->getResult(0).getType() == type && !op->use_empty() &&
           llvm::all_of(op->getUsers(), llvm::IsaPred<ContractOp>) &&
           op->isBeforeInBlock(&*builder.getInsertionPoint());
  };
  for (Operation *user : (reindex ? reindex.getSource() : view).getUsers()) {
    auto twin = dyn_cast<ReindexOp>(user);
    if (!reindex && isCopy(user))
      return user->getResult(0);
    if (!reindex || !twin || twin.getMap() != reindex.getMap() || twin->getNumOperands() != 1)
      continue;
    if (auto found = llvm::find_if(twin->getUsers(), isCopy); found != twin->user_end())
      return found->getResult(0);
  }
  return MaterializeOp::create(builder, view.getLoc(), type, view);
}

/// Reads that may be out of range would be transposed by gathers.
void transposeBeforePadding(MaterializeOp op) {
  auto padding = op.getInput().getDefiningOp<ReindexOp>();
  Stage stage(op);
  Dims order = stage.loopOrder();
  if (!padding || !padding.getOtherwise() || order.empty() ||
      padding.getSource().getType().getRank() != op.getType().getRank() ||
      order.back() == stage.loopOrder(/*followWrite=*/false).back())
    return;
  OpBuilder builder(padding);
  trace::TensorType type = padding.getSource().getType();
  Dims all = llvm::to_vector<6>(llvm::seq(type.getRank()));
  llvm::erase_if(all, [&](unsigned dim) { return llvm::is_contained(order, dim); });
  all.append(order);
  padding.getSourceMutable().assign(MaterializeOp::create(
      builder, op.getLoc(), type.placed(denseStrides(type.getSizes(), all)), padding.getSource()));
}

} // namespace

double Problem::size(unsigned dim) const { return estimate(sizes[dim]); }

Exprs spreadStrides(const Exprs &sizes, const Dims &order, size_t run, unsigned elementBytes) {
  constexpr int64_t conflictingBytes = 512;
  Exprs strides(sizes.size(), 1);
  Expr stride = 1;
  for (auto [depth, dim] : llvm::enumerate(llvm::reverse(order))) {
    int64_t bytes = stride.constant().value_or(0) * elementBytes;
    if (depth == run && bytes >= conflictingBytes / 2) {
      bytes = int64_t(llvm::alignTo(bytes, bufferAlignment));
      stride = (bytes + (bytes % conflictingBytes ? 0 : bufferAlignment)) / elementBytes;
    }
    strides[dim] = stride;
    stride *= sizes[dim];
  }
  return strides;
}

Form keptForm(const Problem &problem, const Source &source) {
  Form form = formAt(Form::Kind::Kept, problem, dot(source.map, source.type.getStrides()));
  // Windows overlap.
  form.bytes = std::min(form.bytes, estimate(source.type.getSizes()) * problem.elementBytes());
  return form;
}

SmallVector<Form, 2> otherForms(const Problem &problem, const Source &source, const Dims &order,
                                size_t run) {
  Form kept = keptForm(problem, source);
  if (order.empty())
    return {};
  // Pairs are moved as two elements.
  unsigned inner = order[order.size() - 1 - (problem.sumsPairs && order.size() > 1)];
  double step = kept.steps[inner] ? estimate(*kept.steps[inner]) : 1;
  double perElement = step <= 2 ? copyCycles : problem.sumsPairs ? gatherCycles : transposeCycles;
  perElement *= std::max(problem.elementBytes() / 4, 1U);
  SmallVector<Form, 2> forms;
  if (source.isFree) {
    Exprs strides = stridesFor(source, order, run);
    Form &form = forms.emplace_back(formAt(Form::Kind::Relaid, problem, dot(source.map, strides)));
    form.bytes = kept.bytes;
    form.cycles =
        source.isFrozen ? 0 : estimate(source.type.getSizes()) * (perElement - copyCycles);
    form.strides = std::move(strides);
  }
  Exprs strides = spreadStrides(problem.sizes, order, run, problem.elementBytes());
  Expr address;
  for (unsigned dim : order)
    address += Expr::dim(dim) * strides[dim];
  Form &copy = forms.emplace_back(formAt(Form::Kind::Copied, problem, address));
  double elements = copy.bytes / problem.elementBytes();
  copy.cycles = source.isFrozen ? elements * keepCycles
                                : stageCycles + elements * perElement +
                                      (copy.bytes > cachedBytes ? copy.bytes * missCycles : 0);
  copy.dims = order;
  copy.strides = std::move(strides);
  return forms;
}

void applyForm(ContractOp op, unsigned operand, const Problem &problem, const Form &form,
               const Blocking &blocking, bool inPanels) {
  const Source &source = problem.sources[operand];
  Value tensor = op.getOperand(operand);
  if (form.kind == Form::Kind::Relaid) {
    tensor.setType(source.type.placed(form.strides));
    transposeBeforePadding(tensor.getDefiningOp<MaterializeOp>());
  }
  if (form.kind != Form::Kind::Copied)
    return op.read(operand, tensor, source.map);

  OpBuilder builder(op);
  Copy copy = describeCopy(problem, source, form.dims);
  Value view = createReindex(builder, op.getLoc(), tensor, copy.sizes,
                             compose(source.map, copy.inProblem, copy.sizes));
  if (!inPanels) {
    Exprs strides(copy.sizes.size());
    for (unsigned dim : form.dims)
      for (auto [stride, index] : llvm::zip(strides, copy.position))
        stride = index.usesDim(dim) ? form.strides[dim] : stride;
    return op.read(operand, storeOnce(builder, view, typeOf(view).placed(strides)), copy.position);
  }
  Expr along = Expr::dim(blocking.axis);
  int64_t width = blocking.block[blocking.axis];
  unsigned axis = llvm::find(copy.position, along) - copy.position.begin();
  unsigned place =
      llvm::find_if(form.dims,
                    [&](unsigned dim) { return dim >= problem.rank || dim == blocking.axis; }) -
      form.dims.begin();
  copy.position[axis] = mod(along, width);
  copy.position.insert(copy.position.begin() + place, floorDiv(along, width));
  op.read(operand, storePanels(builder, view, axis, place, width), copy.position);
}

} // namespace llvmjit::layouts
