// One nest of stages as a linalg.generic over one tile.
//
// An access whose address is linear, and that happens at every position, is an operand. Any other
// is a load or store in the body, under the `scf.if`s that keep it in range.

#include "../ExprEmitter.h"
#include "OutlinedKernel.h"
#include "Scalars.h"
#include "llvmjit/Support/Bounds.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace llvmjit::trace;

namespace llvmjit {
namespace {

constexpr unsigned firstLoop = OutlinedKernel::firstLoop;

/// The expressions that must not be negative for a reindex to read its source at `position`.
Exprs boundsOf(ReindexOp op, const Exprs &position, const Exprs &sizes) {
  Exprs bounds;
  for (auto [index, size] : llvm::zip(position, op.getSource().getType().getSizes()))
    for (const Expr &bound : {index, size - 1 - index})
      if (!isNonNegative(bound, sizes))
        bounds.push_back(bound);
  return bounds;
}

/// The longest pattern that gets a loop of its own.
constexpr int64_t maxPeriod = 4;

bool isMultiple(const Expr &expr, int64_t factor) {
  auto picksMultiple = [&](const Atom &atom) {
    return (atom.kind == Atom::Kind::Min || atom.kind == Atom::Kind::Max) &&
           isMultiple(atom.operands->first, factor) && isMultiple(atom.operands->second, factor);
  };
  return expr.constantTerm() % factor == 0 &&
         llvm::all_of(expr.terms(), [&](const Expr::Term &term) {
           return term.coefficient % factor == 0 || llvm::any_of(term.factors, picksMultiple);
         });
}

class NestEmitter {
public:
  NestEmitter(OutlinedKernel &function, const Nest &nest)
      : function(function), nest(nest), leader(nest.leader()), sizes(leader.sizes),
        builder(function.loc.getContext()), loc(leader.op->getLoc()), scalars(builder, loc) {
    // Until `localize`, the tile's origin is the dimensions just past the stage's own.
    for (unsigned loop = 0; loop < function.schedule.sizes.size(); ++loop)
      origin.push_back(Expr::dim(sizes.size() + loop));
  }

  void emit() {
    chooseLoops();
    builder.setInsertionPointToEnd(&region.emplaceBlock());
    scopes.emplace_back();
    SmallVector<Value> yielded;
    for (const Stage &stage : nest.stages)
      if (Value value = emitStage(stage))
        yielded.push_back(value);
    linalg::YieldOp::create(builder, loc, yielded);

    // linalg takes the lengths of its loops from its operands, and cannot be parsed without any.
    if (inputs.size() + outputs.size() == 0 ||
        !llvm::all_of(loops, [](const Loop &loop) { return loop.hasOperand; }))
      addOperand(anyMemref, 0, /*isOutput=*/false, /*spansAllLoops=*/true);
    auto iterators = llvm::map_to_vector(loops, [](const Loop &loop) {
      return loop.isParallel ? utils::IteratorType::parallel : utils::IteratorType::reduction;
    });
    for (auto [identity, output] : fills)
      linalg::FillOp::create(function.builder, loc, identity, output);
    llvm::append_range(inputMaps, outputMaps);
    linalg::GenericOp::create(function.builder, loc, inputs, outputs, inputMaps, iterators)
        .getRegion()
        .takeBody(region);
  }

private:
  struct Loop {
    unsigned dim;
    Expr length;
    bool isParallel;
    int64_t step = 1;
    bool hasOperand = false;
    Value position = nullptr;
  };

  /// Every integer that the body computes from its position.
  Exprs positionalExprs() const {
    Exprs exprs;
    for (const Access &access : nest.evaluations) {
      Operation *op = access.tensor.getDefiningOp();
      auto reindex = dyn_cast_or_null<ReindexOp>(op);
      if (!isLazy(op)) {
        exprs.push_back(function.addressOf(access, origin));
      } else if (auto index = dyn_cast<IndexOp>(op)) {
        exprs.push_back(index.getExpr().substituteDims(access.position));
      } else if (reindex && reindex.getOtherwise()) {
        Exprs inSource = compose(reindex.getMap(), access.position, sizes);
        llvm::append_range(exprs, boundsOf(reindex, inSource, sizes));
      }
    }
    for (const Stage &stage : nest.stages)
      exprs.push_back(function.addressOf(stage.write(), origin));
    return exprs;
  }

  /// Where the innermost position is divided by a small number, as to interleave or to repeat
  /// elements, the quotient and the remainder get a loop each, and no address needs a gather.
  void splitPeriodic(const Exprs &exprs, const Expr &tile) {
    Loop &inner = loops.back();
    Exprs scaled = identityMap(sizes.size() + origin.size());
    for (int64_t period = 1; period <= maxPeriod; ++period) {
      scaled[inner.dim] = Expr::dim(inner.dim) * period + Expr::dim(scaled.size());
      auto isLinear = [&](const Expr &expr) {
        return strideAlong(expr.substituteDims(scaled), inner.dim).has_value();
      };
      if (!llvm::all_of(exprs, isLinear))
        continue;
      if (period > 1 && inner.length != period && isMultiple(sizes[inner.dim], period) &&
          isMultiple(tile, period)) {
        inner.length = floorDiv(inner.length, period);
        inner.step = period;
        loops.push_back({inner.dim, period, true});
      }
      return;
    }
  }

  /// Two neighbouring loops become one if only their combined position is ever used.
  void chooseLoops() {
    const Schedule &schedule = function.schedule;
    Dims shared = leader.shared();
    auto loopOf = [&](unsigned dim) { return unsigned(llvm::find(shared, dim) - shared.begin()); };
    auto lengthOf = [&](unsigned dim) { return function.lengthOf(leader, dim); };
    Exprs exprs = positionalExprs();
    auto canMerge = [&](unsigned outer, unsigned inner) {
      bool spansInner =
          lengthOf(inner) == sizes[inner] ||
          (schedule.tilesAreRows && loopOf(outer) < loopOf(inner) && loopOf(inner) < shared.size());
      Exprs shift = identityMap(sizes.size() + origin.size());
      shift[inner] = shift[inner] - shift[outer] * sizes[inner];
      return spansInner && leader.isParallel(outer) == leader.isParallel(inner) &&
             llvm::none_of(exprs, [&](const Expr &expr) {
               return expr.substituteDims(shift).usesDim(outer);
             });
    };
    Dims order = leader.loopOrder();
    if (!leader.indices.empty())
      llvm::sort(order);
    for (unsigned dim : order) {
      if (lengthOf(dim) == 1)
        continue;
      if (!loops.empty() && canMerge(loops.back().dim, dim))
        loops.back() = {dim, loops.back().length * lengthOf(dim), loops.back().isParallel};
      else
        loops.push_back({dim, lengthOf(dim), leader.isParallel(dim)});
    }

    if (!loops.empty() && !leader.reduced && leader.indices.empty()) {
      unsigned dim = loops.back().dim;
      splitPeriodic(exprs, loopOf(dim) < shared.size() ? schedule.tile[loopOf(dim)] : sizes[dim]);
    }

    local.resize(sizes.size());
    for (auto [loop, dim] : llvm::enumerate(shared))
      local.push_back(local[dim] = function.origin(loop));
    for (auto [number, loop] : llvm::enumerate(loops))
      local[loop.dim] += Expr::dim(firstLoop + number) * loop.step;
  }

  /// From the stage's dimensions to the tile's origin and the nest's loops.
  Expr localize(const Expr &expr) const { return expr.substituteDims(local); }

  Value positionAlong(unsigned number) {
    Value &position = loops[number].position;
    if (!position) {
      OpBuilder::InsertionGuard guard(builder);
      builder.setInsertionPointToStart(&region.front());
      position = linalg::IndexOp::create(builder, loc, number);
    }
    return position;
  }

  Value emitIndex(const Expr &expr) {
    return emitExpr(builder, loc, localize(expr), builder.getIndexType(),
                    [&](const Atom &atom) -> Value {
                      if (atom.kind == Atom::Kind::Index)
                        return indexValues[atom.id];
                      if (atom.kind == Atom::Kind::Dim && atom.id >= firstLoop)
                        return positionAlong(atom.id - firstLoop);
                      return function.valueOf(atom);
                    });
  }

  bool isLinear(const Expr &address) const {
    Expr localized = localize(address);
    return !address.uses(Atom::Kind::Index) &&
           llvm::all_of(llvm::seq<unsigned>(loops.size()), [&](unsigned number) {
             return strideAlong(localized, firstLoop + number).has_value();
           });
  }

  /// Returns the operand's argument in the body.
  Value addOperand(Value memref, const Expr &address, bool isOutput, bool spansAllLoops = false) {
    Expr offset = localize(address);
    SmallVector<OpFoldResult> lengths, strides;
    SmallVector<AffineExpr> used;
    for (auto [number, loop] : llvm::enumerate(loops)) {
      Expr stride = *strideAlong(offset, firstLoop + number);
      if (stride == 0 && !spansAllLoops)
        continue;
      offset = offset - stride * Expr::dim(firstLoop + number);
      loop.hasOperand = true;
      lengths.push_back(function.emit(loop.length));
      strides.push_back(function.emit(stride));
      used.push_back(builder.getAffineDimExpr(number));
    }
    OpFoldResult start = function.emit(offset);
    Value view =
        memref::ReinterpretCastOp::create(function.builder, loc, memref, start, lengths, strides);
    (isOutput ? outputs : inputs).push_back(view);
    (isOutput ? outputMaps : inputMaps)
        .push_back(AffineMap::get(loops.size(), 0, used, builder.getContext()));
    return region.front().insertArgument(inputs.size() + (isOutput ? outputs.size() : 0) - 1,
                                         cast<MemRefType>(memref.getType()).getElementType(), loc);
  }

  /// Returns what to yield for the stage's output, if it has one.
  Value emitStage(const Stage &stage) {
    Exprs position = ownPosition(sizes);
    Value value = evaluate(stage.value, position);
    Access write{stage.target,
                 applyMap(stage.map, position, evaluateIndices(stage.indices, position), sizes)};
    Expr address = function.addressOf(write, origin);
    if (!stage.combiner)
      scopes.front()[{stage.target.getAsOpaquePointer(), {address}}] = value;
    if (!function.schedule.isStored(stage.target))
      return {};

    DType type = typeOf(stage.target).getDType();
    Value memref = anyMemref = function.memrefOf(stage.target);
    auto newValue = [&](auto getOld) {
      return stage.combiner ? scalars.combine(*stage.combiner, getOld(), value, type)
                            : scalars.toMemory(value, type);
    };
    if (!isLinear(address) || !stage.indices.empty()) {
      Value at = emitIndex(address);
      Value stored = newValue([&] { return memref::LoadOp::create(builder, loc, memref, at); });
      memref::StoreOp::create(builder, loc, stored, memref, at);
      return {};
    }
    Value old = addOperand(memref, address, /*isOutput=*/true);
    if (stage.reduced) {
      Scalars outside(function.builder, loc);
      TypedAttr identity = getIdentity(*stage.combiner, typeOf(stage.target).getElementType());
      fills.emplace_back(outside.toMemory(outside.constant(identity), type), outputs.back());
    }
    return newValue([&] { return old; });
  }

  Exprs evaluateIndices(ValueRange indices, const Exprs &position) {
    Exprs variables;
    for (Value index : indices) {
      Value element = evaluate(index, position);
      variables.push_back(Expr::index(indexValues.size()));
      indexValues.push_back(
          arith::IndexCastOp::create(builder, loc, builder.getIndexType(), element));
    }
    return variables;
  }

  Value evaluate(Value tensor, const Exprs &at) {
    Operation *op = tensor.getDefiningOp();
    Access access{tensor, typeOf(tensor).getRank() ? at : Exprs()};
    Key key{tensor.getAsOpaquePointer(),
            isLazy(op) ? access.position : Exprs{function.addressOf(access, origin)}};
    for (const auto &scope : scopes)
      if (auto found = scope.find(key); found != scope.end())
        return found->second;
    Value value = isLazy(op) ? compute(op, access.position) : load(tensor, key.second.front());
    return scopes.back()[key] = value;
  }

  Value load(Value tensor, const Expr &address) {
    Value memref = anyMemref = function.memrefOf(tensor);
    Value stored = scopes.size() == 1 && isLinear(address)
                       ? addOperand(memref, address, /*isOutput=*/false)
                       : memref::LoadOp::create(builder, loc, memref, emitIndex(address));
    return scalars.fromMemory(stored, typeOf(tensor).getDType());
  }

  Value compute(Operation *op, const Exprs &position) {
    Type type = scalars.registerType(typeOf(op->getResult(0)).getDType());
    if (auto constant = dyn_cast<ConstantOp>(op))
      return scalars.constant(constant.getValue());
    if (isa<UndefinedOp>(op))
      return arith::ConstantOp::create(builder, loc, builder.getZeroAttr(type));
    if (auto index = dyn_cast<IndexOp>(op))
      return arith::IndexCastOp::create(builder, loc, type,
                                        emitIndex(index.getExpr().substituteDims(position)));
    if (auto reindex = dyn_cast<ReindexOp>(op))
      return computeReindex(reindex, position, type);
    auto operands = llvm::map_to_vector(op->getOperands(),
                                        [&](Value operand) { return evaluate(operand, position); });
    return Scalars(builder, op->getLoc()).apply(cast<ElementwiseOpInterface>(op), operands);
  }

  Value computeReindex(ReindexOp op, const Exprs &position, Type type) {
    Exprs inSource =
        applyMap(op.getMap(), position, evaluateIndices(op.getIndices(), position), sizes);
    Exprs bounds = op.getOtherwise() ? boundsOf(op, inSource, sizes) : Exprs();
    if (bounds.empty())
      return evaluate(op.getSource(), inSource);
    if (llvm::any_of(bounds, [&](const Expr &bound) { return isNonNegative(-bound - 1, sizes); }))
      return evaluate(op.getOtherwise(), position);

    Value inside, zero = emitIndex(0);
    for (const Expr &bound : bounds) {
      Value holds =
          arith::CmpIOp::create(builder, loc, arith::CmpIPredicate::sge, emitIndex(bound), zero);
      inside = inside ? arith::AndIOp::create(builder, loc, inside, holds) : holds;
    }
    auto branch = scf::IfOp::create(builder, loc, type, inside, /*withElseRegion=*/true);
    auto fill = [&](Block *block, Value tensor, const Exprs &at) {
      OpBuilder::InsertionGuard guard(builder);
      builder.setInsertionPointToStart(block);
      scopes.emplace_back();
      scf::YieldOp::create(builder, loc, evaluate(tensor, at));
      scopes.pop_back();
    };
    fill(branch.thenBlock(), op.getSource(), inSource);
    fill(branch.elseBlock(), op.getOtherwise(), position);
    return branch.getResult(0);
  }

  /// A lazy value by its position, or a buffer by its address.
  using Key = std::pair<void *, Exprs>;

  OutlinedKernel &function;
  const Nest &nest;
  const Stage &leader;
  const Exprs &sizes;
  OpBuilder builder;
  Location loc;
  Scalars scalars;

  Exprs origin, local;
  SmallVector<Loop> loops;
  Region region;
  SmallVector<Value> inputs, outputs, indexValues;
  SmallVector<AffineMap> inputMaps, outputMaps;
  SmallVector<std::pair<Value, Value>> fills;
  Value anyMemref;
  /// What has been evaluated, for each enclosing `scf.if`.
  std::vector<std::map<Key, Value>> scopes;
};

} // namespace

void emitNest(OutlinedKernel &function, const Nest &nest) { NestEmitter(function, nest).emit(); }

} // namespace llvmjit
