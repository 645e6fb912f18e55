// Groups stages into kernels.
//
// Stages are taken in order, between the ops that kernels cannot cross (calls and checks). A stage
// joins the kernel of its latest producer, or failing that of a sibling, if they can keep enough
// loops in common: a loop is shared while every element read within the kernel was written in the
// same iteration of it.

#include "llvmjit/Support/Bounds.h"
#include "llvmjit/Transforms/Blocking.h"
#include "llvmjit/Transforms/Passes.h"
#include "llvmjit/Transforms/Stage.h"

#include "mlir/IR/IRMapping.h"

#include <cmath>
#include <deque>

using namespace mlir;
using namespace llvmjit::trace;

namespace llvmjit {

#define GEN_PASS_DEF_FUSE
#include "llvmjit/Transforms/Passes.h.inc"

namespace {

constexpr size_t maxStages = 16, maxReads = 64, maxCodeSize = 640;
/// How many kernels back a sibling is looked for.
constexpr size_t siblingWindow = 4;
/// A kernel may give up shared loops while it keeps this many tasks, or while each is this small.
constexpr double enoughTasks = 64, smallTask = 1 << 16;
/// The iterations that a task takes of a shared loop that is also vectorized.
constexpr double vectorTask = 64;
/// A contraction takes long to compile, and kernels with several are seldom equal.
constexpr size_t contractionCodeSize = 128;
/// The results of a contraction's tile should stay in cache, unless fusion saves a tensor that
/// is this many times as large as its operands or its result, as the scores of attention are.
constexpr double maxTileResults = 1 << 16, largeExpansion = 4;

struct Member {
  explicit Member(Operation *op) : stage(op), order(stage.loopOrder()) {
    for (Access &access : stage.evaluations()) {
      if (Operation *lazy = access.tensor.getDefiningOp(); isLazy(lazy))
        codeSize += codeSizeOf(lazy);
      else
        reads.push_back(std::move(access));
    }
    if (stage.contraction) {
      blocking.emplace(stage.contraction);
      codeSize = contractionCodeSize;
    }
  }

  Stage stage;
  std::vector<Access> reads;
  Dims order, shared;
  std::optional<Blocking> blocking;
  size_t codeSize = 0;
};

struct Group {
  std::vector<Member> members;
  /// Its place in the schedule.
  size_t time;
  /// No other kernel reads its results, and nothing that it reads has been overwritten.
  bool mayMoveLater = true;
  bool isClosed = false;
};

/// For each shared loop of a kernel, the dimension of a new stage that it would run, if any.
using Match = SmallVector<std::optional<unsigned>, 6>;

bool isWorthKeeping(const Member &member, const Dims &shared) {
  Exprs outer, inner;
  for (unsigned dim : member.order)
    (llvm::is_contained(shared, dim) ? outer : inner).push_back(member.stage.sizes[dim]);
  double grain = !member.order.empty() && llvm::is_contained(shared, member.order.back())
                     ? std::min(vectorTask, estimate(member.stage.sizes[member.order.back()]))
                     : 1;
  bool losesNothing = llvm::all_of(member.order, [&](unsigned dim) {
    return llvm::is_contained(shared, dim) || !member.stage.isParallel(dim);
  });
  bool mayBeFew = product(outer).isConstant() && !product(inner).isConstant();
  return losesNothing || estimate(outer) / grain >= enoughTasks ||
         (estimate(inner) * grain <= smallTask && !(mayBeFew && estimate(outer) / grain < 4));
}

double elementsOf(Value tensor) { return estimate(typeOf(tensor).getSizes()); }

/// Whether a contraction still runs well if only `shared` are tiled, so that `saved` elements need
/// not be read from memory.
bool keepsGoodTiles(const Member &member, const Dims &shared, double saved) {
  const Exprs &sizes = member.stage.sizes;
  double tiles = 1, results = elementsOf(member.stage.target), operands = 0;
  for (unsigned dim : shared)
    tiles *= std::ceil(estimate(sizes[dim]) / estimate(member.blocking->tile[dim]));
  for (const Access &read : member.reads)
    operands += elementsOf(read.tensor);
  // With symbols both across and within the tiles, what is saved grows as their product.
  bool hasSymbols[2] = {};
  for (auto [dim, size] : llvm::enumerate(sizes))
    hasSymbols[llvm::is_contained(shared, dim)] |= !size.isConstant();
  return (tiles >= member.blocking->fewestTiles || (hasSymbols[0] && hasSymbols[1])) &&
         saved * 8 >= results &&
         (results / tiles <= maxTileResults || saved > largeExpansion * operands ||
          saved > largeExpansion * results);
}

/// Whether the tiles of `leader` hold whole blocks of `member`. Both are contractions.
bool tilesSuit(const Member &leader, const Dims &leaderShared, const Member &member,
               const Dims &shared) {
  for (auto [leading, dim] : llvm::zip(leaderShared, shared)) {
    const Expr &tile = leader.blocking->tile[leading];
    int64_t block = member.blocking->block[dim], lanes = member.blocking->lanes;
    auto hasPanels = [&](const Access &read) { return !strideAlong(read.address(), dim); };
    // Without panels, a block can be made narrower.
    bool fits = estimate(tile) >= double(4 * block - 3);
    if (dim == member.blocking->axis)
      fits = llvm::any_of(member.reads, hasPanels)
                 ? mod(tile, block) == 0
                 : estimate(tile) >= double(std::min(block, 2 * lanes));
    if (!fits && tile != member.stage.sizes[dim] && tile != member.blocking->tile[dim])
      return false;
  }
  return true;
}

Dims keepMatched(const Dims &shared, const Match &match) {
  Dims kept;
  for (auto [dim, matched] : llvm::zip(shared, match))
    if (matched)
      kept.push_back(dim);
  return kept;
}

std::optional<Match> matchLoops(const Group &group, const Member &member) {
  const Stage &stage = member.stage;
  std::optional<Match> match;
  for (const Member &producer : group.members) {
    for (const Access &read : member.reads) {
      if (read.tensor != producer.stage.target)
        continue;
      Match found;
      for (unsigned dim : producer.shared) {
        const Exprs &map = producer.stage.map;
        const Atom *index =
            read.position[llvm::find(map, Expr::dim(dim)) - map.begin()].asVariable();
        bool follows = index && index->kind == Atom::Kind::Dim &&
                       stage.sizes[index->id] == producer.stage.sizes[dim] &&
                       !llvm::is_contained(found, index->id);
        found.push_back(follows ? std::optional(index->id) : std::nullopt);
      }
      for (auto [kept, dim] : llvm::zip(match ? *match : match.emplace(found), found))
        if (kept != dim)
          kept.reset();
    }
  }
  auto readsAlso = [&](const Access &read) {
    return llvm::any_of(member.reads, [&](const Access &own) { return own.tensor == read.tensor; });
  };
  for (const Member &sibling : group.members)
    if (!match && sibling.stage.sizes == stage.sizes && llvm::any_of(sibling.reads, readsAlso))
      match.emplace(sibling.shared.begin(), sibling.shared.end());
  if (match)
    for (std::optional<unsigned> &dim : *match)
      if (dim && !stage.isParallel(*dim))
        dim.reset();
  return match;
}

/// The elements of the largest tensor that `member` reads and the group has in cache.
double largestCommonTensor(const Group &group, const Member &member) {
  double largest = 0;
  for (const Access &read : member.reads) {
    auto isSame = [&](const Access &other) { return other.tensor == read.tensor; };
    for (const Member &other : group.members)
      if (other.stage.target == read.tensor || llvm::any_of(other.reads, isSame))
        largest = std::max(largest, elementsOf(read.tensor));
  }
  return largest;
}

bool tryToJoin(Group &group, Member &member) {
  size_t reads = member.reads.size(), codeSize = member.codeSize;
  for (const Member &other : group.members) {
    reads += other.reads.size();
    codeSize += other.codeSize;
  }
  if (group.isClosed || group.members.size() == maxStages || reads > maxReads ||
      codeSize > maxCodeSize)
    return false;
  std::optional<Match> match = matchLoops(group, member);
  if (!match)
    return false;
  Dims shared;
  for (std::optional<unsigned> dim : *match)
    if (dim)
      shared.push_back(*dim);
  auto update = dyn_cast<UpdateOp>(member.stage.op);
  member.stage.setShared(shared);
  // The first contraction decides the tiles, also for the stages that cost less than it does.
  auto found = llvm::find_if(group.members, [](const Member &other) { return other.blocking; });
  const Member &leader = found == group.members.end() ? member : *found;
  Dims leaderShared = &leader == &member ? shared : keepMatched(leader.shared, *match);
  double saved = largestCommonTensor(group, member), elements = estimate(member.stage.sizes);
  // A large stage has little to gain from a small one, and none of its loops to spare.
  if (!member.blocking && elements > smallTask / 2 && saved * 8 < elements &&
      shared.size() < member.stage.parallelDims().size())
    return false;
  auto keeps = [&](const Member &other, const Dims &kept) {
    if (other.blocking)
      return (kept.size() == other.stage.parallelDims().size() ||
              keepsGoodTiles(other, kept, saved)) &&
             tilesSuit(leader, leaderShared, other, kept);
    if (!leader.blocking)
      return isWorthKeeping(other, kept);
    double size = estimate(other.stage.sizes);
    return size * 4 <= estimate(leader.stage.sizes) ||
           (size <= smallTask / 16 && isWorthKeeping(other, kept));
  };
  auto agrees = [&](const Member &other) {
    Dims kept = keepMatched(other.shared, *match);
    other.stage.setShared(kept);
    return (kept == other.shared || keeps(other, kept)) &&
           (!update || mayOverwrite(member.stage, other.stage, update.getDest()));
  };
  if (!keeps(member, shared) || !llvm::all_of(group.members, agrees))
    return false;
  for (Member &other : group.members)
    other.shared = keepMatched(other.shared, *match);
  member.shared = shared;
  group.members.push_back(std::move(member));
  return true;
}

class Fuser {
public:
  void add(Operation *op) {
    Member member(op);
    auto update = dyn_cast<UpdateOp>(op);
    SmallVector<Group *> producers;
    for (const Access &read : member.reads)
      producers.push_back(groupOf.lookup(read.tensor));
    producers.push_back(update ? groupOf.lookup(update.getDest()) : nullptr);
    llvm::erase(producers, nullptr);
    llvm::sort(producers, [](Group *a, Group *b) { return a->time > b->time; });
    producers.erase(llvm::unique(producers), producers.end());

    Group *home = nullptr;
    bool standsAlone = update && !(update.getVisible() && update.overwritesAll());
    if (!standsAlone)
      home = findHome(member, producers, bool(update));
    if (!home) {
      member.shared = member.stage.parallelDims();
      home = &groups.emplace_back(Group{{std::move(member)}, ++clock, true, standsAlone});
    }
    groupOf[op->getResult(0)] = home;
    for (Group *producer : producers)
      producer->mayMoveLater &= producer == home;
    if (update)
      lastOverwrite = home->time;
  }

  /// Builds the kernels of the stages so far, before `next`.
  void flush(Operation *next) {
    auto schedule = llvm::to_vector(llvm::make_pointer_range(groups));
    llvm::sort(schedule, [](Group *a, Group *b) { return a->time < b->time; });
    OpBuilder builder(next);
    for (Group *group : schedule) {
      auto kernel =
          KernelOp::create(builder, group->members.back().stage.op->getLoc(), TypeRange());
      OpBuilder inside = OpBuilder::atBlockEnd(&kernel.getRegion().emplaceBlock());
      IRMapping clones;
      for (const Member &member : group->members) {
        member.stage.setShared(member.shared);
        cloneOperands(member.stage.op, inside, clones);
        member.stage.op->moveBefore(inside.getBlock(), inside.getInsertionPoint());
      }
    }
    groups.clear();
    groupOf.clear();
  }

private:
  Group *findHome(Member &member, ArrayRef<Group *> producers, bool overwrites) {
    size_t ready = producers.empty() ? 0 : producers.front()->time;
    // An overwrite must follow every reader of the old value.
    if (overwrites)
      ready = clock;
    auto join = [&](Group *group) {
      bool moves = group->time < ready;
      if ((moves && (!group->mayMoveLater || group->time <= lastOverwrite)) ||
          !tryToJoin(*group, member))
        return false;
      if (moves)
        group->time = ++clock;
      return true;
    };
    // The largest producer has the most to gain from being read while it is in cache.
    SmallVector<Group *> candidates(producers);
    auto size = [](Group *group) { return estimate(group->members.back().stage.sizes); };
    llvm::stable_sort(candidates, [&](Group *a, Group *b) { return size(a) > size(b); });
    for (size_t back = 1; back <= std::min(groups.size(), siblingWindow); ++back)
      if (Group *sibling = &groups[groups.size() - back]; !llvm::is_contained(producers, sibling))
        candidates.push_back(sibling);
    auto *found = llvm::find_if(candidates, join);
    return found == candidates.end() ? nullptr : *found;
  }

  static void cloneOperands(Operation *op, OpBuilder &builder, IRMapping &clones) {
    for (OpOperand &operand : op->getOpOperands()) {
      Operation *source = operand.get().getDefiningOp();
      if (!isLazy(source) && !isReduction(source))
        continue;
      if (!clones.contains(operand.get())) {
        Operation *clone = source->clone();
        cloneOperands(clone, builder, clones);
        clones.map(operand.get(), builder.insert(clone)->getResult(0));
      }
      operand.set(clones.lookup(operand.get()));
    }
  }

  std::deque<Group> groups;
  DenseMap<Value, Group *> groupOf;
  size_t clock = 0, lastOverwrite = 0;
};

/// Gives a kernel the results that are used outside it.
void exposeResults(KernelOp kernel) {
  Block *body = kernel.getBody();
  auto isOutside = [&](OpOperand &use) { return use.getOwner()->getBlock() != body; };
  SmallVector<Value> results;
  for (Operation &op : *body)
    if (llvm::any_of(op.getUses(), isOutside))
      results.push_back(op.getResult(0));
  OpBuilder builder(kernel);
  auto complete = KernelOp::create(builder, kernel.getLoc(), ValueRange(results).getTypes());
  complete.getRegion().takeBody(kernel.getRegion());
  for (auto [inner, outer] : llvm::zip(results, complete.getResults()))
    inner.replaceUsesWithIf(outer, isOutside);
  builder.setInsertionPointToEnd(body);
  YieldOp::create(builder, kernel.getLoc(), results);
  kernel.erase();
}

struct Fuse : impl::FuseBase<Fuse> {
  void runOnOperation() override {
    Block &body = *getOperation().getBody();
    for (ContractOp op : body.getOps<ContractOp>()) {
      if (!Blocking::isSet(op)) {
        op.emitOpError("expected a blocking; run --trace-assign-layouts first");
        return signalPassFailure();
      }
    }
    Fuser fuser;
    for (Operation &op : llvm::make_early_inc_range(body)) {
      if (isLazy(&op) || isReduction(&op))
        continue;
      // It joins no kernel, so it must not use the result of one, which is built further down.
      if (auto empty = dyn_cast<MaterializeOp>(op); empty && empty.getType().isEmpty()) {
        OpBuilder builder(empty);
        op.setOperand(0, UndefinedOp::create(builder, op.getLoc(), empty.getType().unplaced()));
      }
      if (!isa<MaterializeOp, UpdateOp>(op))
        fuser.flush(&op);
      else if (isa<UpdateOp>(op) || !op.getOperand(0).getDefiningOp<UndefinedOp>())
        fuser.add(&op);
    }
    for (Operation &op : llvm::make_early_inc_range(llvm::reverse(body)))
      if (op.use_empty() && (isLazy(&op) || isReduction(&op)))
        op.erase();
    for (KernelOp kernel : llvm::make_early_inc_range(body.getOps<KernelOp>()))
      if (kernel.getBody()->empty() || !isa<YieldOp>(kernel.getBody()->back()))
        exposeResults(kernel);
  }
};

} // namespace
} // namespace llvmjit
