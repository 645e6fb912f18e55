// Decides which lazy values are stored.
//
// The graph is walked backwards, and each lazy op learns every (stage, position) at which it would
// be evaluated. It is stored if repeating it costs more than storing it, if a stage grows too
// large, or if its inputs will have been overwritten by then. A stored value is a new stage, so the
// ops before it see one use. Each op is decided once, and no stage exceeds a fixed size.

#include "llvmjit/Support/Bounds.h"
#include "llvmjit/Transforms/Passes.h"
#include "llvmjit/Transforms/Stage.h"

#include <deque>
#include <set>

using namespace mlir;
using namespace llvmjit::trace;

namespace llvmjit {

#define GEN_PASS_DEF_PLACEVALUES
#include "llvmjit/Transforms/Passes.h.inc"

namespace {

// In the units of costOf.
constexpr double loadCost = 2, storeCost = 4, stageCost = 256;
/// Of the code of one stage, by `codeSizeOf`.
constexpr unsigned maxStageSize = 384;
constexpr size_t maxEvaluationsOfOp = 32;

/// The operands whose memory `op` changes, or would like to.
SmallVector<Value, 1> overwrittenBy(Operation *op) {
  if (auto update = dyn_cast<UpdateOp>(op))
    return {update.getDest()};
  SmallVector<Value, 1> written;
  if (auto call = dyn_cast<CallOp>(op))
    for (int32_t operand : call.getWrites())
      written.push_back(call.getOperand(operand));
  return written;
}

bool isDense(trace::TensorType type) {
  return type.getLayout().extent() == product(type.getSizes());
}

bool isVisible(Operation *op) {
  auto update = dyn_cast<UpdateOp>(op);
  auto call = dyn_cast<CallOp>(op);
  return (update && update.getVisible()) || (call && call.getVisible());
}

/// If `update` replaces a box of its destination, the map from there back into its value.
std::optional<Exprs> invertBox(UpdateOp update) {
  const Exprs &sizes = update.getValue().getType().getSizes();
  if (update.getCombiner() || !update.getIndices().empty())
    return std::nullopt;
  // The value gains a dimension of size one for each one that the update selects from.
  Exprs inverse(sizes.size());
  for (auto [dim, index] : llvm::enumerate(update.getMap())) {
    Expr start = index.substituteDims(Exprs(sizes.size())), moving = index - start;
    if (moving == 0)
      inverse.push_back(Expr::dim(dim) - start);
    else if (const Atom *variable = moving.asVariable(); variable && inverse[variable->id] == 0)
      inverse[variable->id] = Expr::dim(dim) - start;
    else
      return std::nullopt;
  }
  return inverse;
}

class Placer {
public:
  explicit Placer(Block &body) : body(body), builder(body.getParentOp()) {}

  void run() {
    for (Operation &op : llvm::make_early_inc_range(body))
      if (auto update = dyn_cast<UpdateOp>(op))
        selectInsteadOfUpdating(update);
    eraseDeadOps(body);
    for (Operation &op : llvm::make_early_inc_range(body))
      placeOperands(&op);
    for (Operation *op : claimed)
      op->erase();
    measure();
    for (Operation *op : llvm::to_vector(llvm::make_pointer_range(llvm::reverse(body))))
      decide(op);
    for (UpdateOp update : body.getOps<UpdateOp>())
      separateOverlap(update);
    eraseDeadOps(body);
  }

private:
  struct Root {
    Exprs sizes;
    size_t time;
    unsigned size = 0, nextIndex = 0, branches = 0;
  };
  /// Where a value is evaluated. Nothing is shared between the two branches of a reindex.
  struct Use {
    size_t root, branch;
    Exprs position;
    auto operator<=>(const Use &) const = default;
  };
  struct Estimate {
    double cost = loadCost;
    /// When memory that it reads is first overwritten.
    size_t expires = SIZE_MAX;
  };

  /// A materialize at the builder's position.
  MaterializeOp store(Value value) {
    trace::TensorType type = typeOf(value);
    return MaterializeOp::create(builder, value.getLoc(),
                                 type.placed(contiguousStrides(type.getSizes())), value,
                                 /*anyLayout=*/!contiguous.contains(value));
  }

  /// Where a lazy value would be stored only to have much of it replaced, picks each element from
  /// one or the other instead.
  void selectInsteadOfUpdating(UpdateOp update) {
    Value old = update.getDest(), value = update.getValue();
    if (auto materialize = old.getDefiningOp<MaterializeOp>(); materialize && old.hasOneUse())
      old = materialize.getInput();
    else if (typeOf(old).isPlaced())
      return;
    Exprs sizes = typeOf(value).getSizes();
    std::optional<Exprs> inverse = invertBox(update);
    if (!inverse || estimate(sizes) * 3 < estimate(typeOf(old).getSizes()))
      return;
    builder.setInsertionPoint(update);
    Location loc = update.getLoc();
    Exprs map = identityMap(sizes.size());
    sizes.resize(inverse->size(), 1);
    value = createReindex(builder, loc, value, sizes, map);
    value = createReindex(builder, loc, value, typeOf(old).getSizes(), *inverse, {}, old);
    if (update.getType().isPlaced()) {
      update.getResult().replaceUsesWithIf(value,
                                           [](OpOperand &use) { return isLazy(use.getOwner()); });
      value = MaterializeOp::create(builder, loc, update.getType(), value);
    }
    update.replaceAllUsesWith(value);
    update.erase();
  }

  void placeOperands(Operation *op) {
    builder.setInsertionPoint(op);
    if (isa<AssertOp, BindOp, UpdateOp>(op) && !typeOf(op->getOperand(0)).isPlaced())
      op->setOperand(0, store(op->getOperand(0)));
    if (auto update = dyn_cast<UpdateOp>(op); update && !update.getType().isPlaced()) {
      // The elements of the caller's tensor may overlap, and it has to be copied in any case.
      if (isa<BlockArgument>(update.getDest()) || !isDense(typeOf(update.getDest())))
        op->setOperand(0, store(update.getDest()));
      placeResult(update);
    }
    if (!isVisible(op))
      return;
    for (Value old : overwrittenBy(op)) {
      SmallVector<OpOperand *> later;
      for (OpOperand &use : old.getUses())
        if (op->isBeforeInBlock(use.getOwner()))
          later.push_back(&use);
      Value snapshot = later.empty()
                           ? Value()
                           : MaterializeOp::create(builder, op->getLoc(), old.getType(), old);
      for (OpOperand *use : later)
        use->set(snapshot);
    }
  }

  /// A chain of updates works in one buffer, which can be the one that its end is wanted in.
  void placeResult(UpdateOp update) {
    Value end = update;
    while (end.hasOneUse() && isa<UpdateOp>(*end.user_begin()) &&
           end.use_begin()->getOperandNumber() == 0)
      end = end.user_begin()->getResult(0);
    auto wanted = llvm::find_if(end.getUsers(), llvm::IsaPred<MaterializeOp>);
    Value dest = update.getDest();
    // A first layout stays, since the chain's types now depend on it.
    if (auto first = dest.getDefiningOp<MaterializeOp>(); first && first.getAnyLayout()) {
      first.setAnyLayout(false);
      if (wanted != end.user_end())
        dest.setType(wanted->getResult(0).getType());
    }
    for (Value link = update;; link = link.user_begin()->getResult(0)) {
      link.setType(dest.getType());
      if (link == end)
        break;
    }
    if (wanted != end.user_end() && wanted->getResult(0).getType() == dest.getType()) {
      claimed.push_back(*wanted);
      wanted->getResult(0).replaceAllUsesWith(end);
    }
  }

  void measure() {
    size_t time = 0;
    DenseMap<Value, size_t> overwrittenAt;
    for (Operation &op : body) {
      times[&op] = ++time;
      for (Value old : overwrittenBy(&op))
        overwrittenAt.try_emplace(old, time);
    }
    for (Operation &op : body) {
      if (!isLazy(&op))
        continue;
      Estimate total{double(costOf(&op))};
      for (Value operand : op.getOperands()) {
        Estimate part = estimates.lookup(operand);
        if (!isLazy(operand.getDefiningOp()))
          part.expires = overwrittenAt.lookup_or(operand, SIZE_MAX);
        if (part.expires > times[&op])
          total.expires = std::min(total.expires, part.expires);
        // An operand with other uses is decided by itself, and one without sizes is hoisted.
        if (typeOf(operand).getRank())
          total.cost += operand.hasOneUse() ? part.cost : std::min(part.cost, loadCost);
      }
      estimates[op.getResult(0)] = total;
    }
  }

  void demand(Value value, Use use) {
    if (isLazy(value.getDefiningOp()))
      demands[value].insert(std::move(use));
  }

  void addRoot(ValueRange values, size_t time) {
    const Exprs &sizes = typeOf(values.front()).getSizes();
    roots.push_back({sizes, time});
    Exprs start = ownPosition(sizes);
    for (Value value : values)
      demand(value, {roots.size() - 1, 0, typeOf(value).getRank() ? start : Exprs()});
  }

  bool shouldStore(Operation *op, const std::set<Use> &uses) {
    Value value = op->getResult(0);
    const Estimate &estimated = estimates[value];
    const Exprs &sizes = typeOf(value).getSizes();
    auto reindex = dyn_cast<ReindexOp>(op);
    bool computes = op->getNumOperands() && (!reindex || reindex.getOtherwise());
    double evaluations = 0;
    for (const auto &[number, branch, position] : uses) {
      const Root &root = roots[number];
      if (root.time > estimated.expires || (op->getNumOperands() && root.size > maxStageSize))
        return true;
      evaluations += estimate(root.sizes);
      if (!reindex && computes && dividesInnermost(root, sizes, position)) {
        contiguous.insert(value);
        return true;
      }
    }
    // A view is never worth a copy: its source is considered next.
    if (sizes.empty() || (!computes && !(reindex && !reindex.getIndices().empty())))
      return false;
    double elements = estimate(sizes), saving = estimated.cost - loadCost;
    return uses.size() > maxEvaluationsOfOp ||
           (saving >= 2 && (evaluations - elements) * saving >= elements * storeCost + stageCost);
  }

  /// Whether a reshape merged dimensions of the value into the one that its user vectorizes. Once
  /// the value is stored contiguously, the divisions that take them apart cancel.
  static bool dividesInnermost(const Root &root, const Exprs &sizes, const Exprs &position) {
    size_t dim = root.sizes.size();
    while (dim && root.sizes[dim - 1] == 1)
      --dim;
    auto isLinear = [&](const Expr &index) { return strideAlong(index, dim - 1).has_value(); };
    return dim && !llvm::all_of(position, isLinear) &&
           isLinear(dot(position, contiguousStrides(sizes)));
  }

  /// Makes all users of `value` read it from memory, in a buffer that is needed anyway if any is.
  void storeForAllUsers(Value value) {
    builder.setInsertionPointAfterValue(value);
    auto isReusable = [&](Operation *user) {
      return isa<MaterializeOp>(user) && !contiguous.contains(value) &&
             (value.hasOneUse() || llvm::none_of(user->getUsers(), [&](Operation *next) {
                return llvm::is_contained(overwrittenBy(next), user->getResult(0));
              }));
    };
    auto user = llvm::find_if(value.getUsers(), isReusable);
    Operation *stored = user == value.user_end() ? store(value) : *user;
    stored->moveAfter(value.getDefiningOp());
    value.replaceAllUsesExcept(stored->getResult(0), stored);
  }

  void decide(Operation *op) {
    if (auto update = dyn_cast<UpdateOp>(op))
      return addRoot(update->getOperands().drop_front(), times[op]);
    if (isReduction(op))
      storeForAllUsers(op->getResult(0));
    if (isa<ReduceOp, MaterializeOp>(op))
      return addRoot(op->getOperand(0), times[op]);
    if (!isLazy(op))
      return;
    Value value = op->getResult(0);
    if (llvm::any_of(op->getUsers(), llvm::IsaPred<ContractOp>) ||
        shouldStore(op, demands[value])) {
      storeForAllUsers(value);
      demands[value].clear();
      addRoot(value, times[op]);
    }
    auto reindex = dyn_cast<ReindexOp>(op);
    bool branches = reindex && reindex.getOtherwise();
    for (const Use &use : std::exchange(demands[value], {})) {
      Root &root = roots[use.root];
      root.size += codeSizeOf(op);
      forEachOperand(op, use.position, root.sizes, root.nextIndex, [&](Value operand, Exprs at) {
        demand(operand, {use.root, branches ? ++root.branches : use.branch, std::move(at)});
      });
    }
  }

  void separateOverlap(UpdateOp update) {
    if (mayOverwrite(Stage(update), Stage(update), update.getDest()))
      return;
    builder.setInsertionPoint(update);
    for (OpOperand &operand : update->getOpOperands().drop_front())
      operand.set(store(operand.get()));
  }

  Block &body;
  OpBuilder builder;
  DenseSet<Value> contiguous;
  SmallVector<Operation *> claimed;
  DenseMap<Operation *, size_t> times;
  DenseMap<Value, Estimate> estimates;
  std::deque<Root> roots;
  DenseMap<Value, std::set<Use>> demands;
};

struct PlaceValues : impl::PlaceValuesBase<PlaceValues> {
  void runOnOperation() override { Placer(*getOperation().getBody()).run(); }
};

} // namespace
} // namespace llvmjit
