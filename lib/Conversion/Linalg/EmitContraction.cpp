// A contraction as a linalg.generic over one tile, with the attributes that RegisterBlocks.h lists.
//
// Along a dimension where an address is not linear, an `scf.for` around the generic takes one panel
// or one position at a time.

#include "../ExprEmitter.h"
#include "../Vector/RegisterBlocks.h"
#include "OutlinedKernel.h"
#include "Scalars.h"
#include "llvmjit/Support/Bounds.h"
#include "llvmjit/Transforms/Blocking.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

#include <cmath>

using namespace mlir;
using namespace llvmjit::trace;

namespace llvmjit {
namespace {

constexpr unsigned firstLoop = OutlinedKernel::firstLoop;
constexpr int64_t lineBytes = 64;
/// How far ahead memory is asked for, where nothing is gained by asking sooner.
constexpr int64_t aheadBytes = 4096, aheadSteps = 8;
/// That one lane of a register sums.
constexpr int64_t maxTerms = 4096;

class ContractionEmitter {
public:
  ContractionEmitter(OutlinedKernel &function, const Stage &stage)
      : function(function), stage(stage), sizes(stage.sizes), blocking(stage.contraction),
        loc(stage.op->getLoc()), shared(stage.shared()), local(sizes.size()) {
    Exprs origin;
    for (auto [loop, dim] : llvm::enumerate(shared)) {
      origin.push_back(Expr::dim(local.size()));
      local.push_back(local[dim] = function.origin(loop));
    }
    ContractOp op = stage.contraction;
    accesses = {{op.getLhs(), op.getLhsMap()}, {op.getRhs(), op.getRhsMap()}, stage.write()};
    for (const Access &access : accesses)
      addresses.push_back(function.addressOf(access, origin));
    for (unsigned dim = 0; dim < sizes.size(); ++dim)
      lengths.push_back(function.lengthOf(stage, dim));
  }

  void emit() {
    OpBuilder &builder = function.builder;
    OpBuilder::InsertionGuard guard(builder);
    for (unsigned dim : blocking.order)
      if (llvm::any_of(addresses, [&](const Expr &address) { return !strideAlong(address, dim); }))
        makeLinear(dim);
      else if (dim == blocking.axis && stage.isParallel(dim) && !hasPlannedTile(dim))
        fitBlockToTile();
    chooseLoops();

    SmallVector<Value> views;
    SmallVector<AffineMap> maps;
    for (unsigned operand = 0; operand < accesses.size(); ++operand)
      addView(operand, views, maps);
    Value zero = arith::ConstantOp::create(
        builder, loc, builder.getZeroAttr(typeOf(stage.target).getElementType()));
    linalg::FillOp::create(builder, loc, zero, views.back());
    auto iterators = llvm::map_to_vector(loops, [&](const Loop &loop) {
      return stage.isParallel(loop.dim) ? utils::IteratorType::parallel
                                        : utils::IteratorType::reduction;
    });
    auto generic = linalg::GenericOp::create(
        builder, loc, ArrayRef(views).drop_back(), views.back(), maps, iterators,
        [&](OpBuilder &body, Location, ValueRange elements) { emitBody(body, elements); });
    RegisterBlocks blocks{
        .lanes = blocking.lanes, .depth = depth(), .sumsPairs = blocking.sumsPairs};
    for (auto [number, loop] : llvm::enumerate(loops)) {
      blocks.lengths.push_back(blocking.block[loop.dim]);
      blocks.axis = loop.dim == blocking.axis ? number : blocks.axis;
    }
    blocks.setOn(generic);
  }

private:
  struct Loop {
    /// The innermost of the dimensions that it walks, and the outermost.
    unsigned dim, outerDim;
    Expr length;
  };

  Value valueOf(const Expr &expr) {
    return getValueOrCreateConstantIndexOp(function.builder, loc, function.emit(expr));
  }

  void makeLinear(unsigned dim) {
    int64_t step = blocking.block[dim];
    if (!isNonNegative(step - lengths[dim])) {
      auto loop = scf::ForOp::create(function.builder, loc, valueOf(0), valueOf(lengths[dim]),
                                     valueOf(step));
      function.builder.setInsertionPointToStart(loop.getBody());
      unsigned variable = shared.size() + dim;
      function.define(variable, loop.getInductionVar());
      local[dim] += Expr::dim(variable);
      bool isWhole = mod(lengths[dim], step) == 0;
      lengths[dim] = isWhole ? step : min(step, lengths[dim] - Expr::dim(variable));
    }
    // Within one step, the position is its number times its length, plus something smaller.
    Expr number = Expr::dim(local.size());
    local.push_back(floorDiv(local[dim], step));
    Exprs ranges = sizes, into = identityMap(local.size()), back = into;
    ranges[dim] = step;
    into[dim] += number * step;
    back[dim] = back[dim] - number * step;
    for (Expr &address : addresses)
      address = simplify(address.substituteDims(into), ranges).substituteDims(back);
  }

  bool hasPlannedTile(unsigned dim) const {
    const auto *loop = llvm::find(shared, dim);
    return loop != shared.end() &&
           function.schedule.tile[loop - shared.begin()] == blocking.tile[dim];
  }

  /// Another contraction has chosen the tile. Blocks that divide it leave no tail.
  void fitBlockToTile() {
    const auto *loop = llvm::find(shared, blocking.axis);
    if (loop == shared.end())
      return;
    auto vectors = unsigned(
        std::ceil(estimate(function.schedule.tile[loop - shared.begin()]) / blocking.lanes));
    unsigned &block = blocking.block[blocking.axis], most = block / blocking.lanes;
    for (unsigned count = most; count >= std::min(most, 2U); --count) {
      if (vectors % count == 0) {
        block = count * blocking.lanes;
        return;
      }
    }
  }

  /// Scratch memory is laid out in the order of its type, so the types tell for it too.
  bool continues(const Loop &loop, unsigned dim) const {
    unsigned inner = loop.outerDim;
    bool isPlanned = stage.isParallel(dim) && hasPlannedTile(dim) && hasPlannedTile(inner);
    return (lengths[inner] == sizes[inner] || isPlanned) &&
           llvm::all_of(accesses, [&](const Access &access) {
             Expr address = access.address();
             std::optional<Expr> step = strideAlong(address, inner);
             return step && strideAlong(address, dim) == *step * sizes[inner];
           });
  }

  void chooseLoops() {
    for (unsigned dim : llvm::reverse(blocking.order)) {
      auto belongs = [&](const Loop &loop) {
        return stage.isParallel(dim) ? loop.dim == blocking.mergedInto[dim]
                                     : &loop == &loops.back() && !stage.isParallel(loop.dim);
      };
      auto *home = llvm::find_if(loops, belongs);
      if (home != loops.end() && continues(*home, dim))
        *home = {home->dim, dim, home->length * lengths[dim]};
      else if (lengths[dim] != 1 || dim == blocking.axis || !stage.isParallel(dim))
        loops.push_back({dim, dim, lengths[dim]});
    }
    std::ranges::reverse(loops);
    // The rows of a tile go over one panel while it is in cache.
    auto rankOf = [&](const Loop &loop) {
      if (!stage.isParallel(loop.dim))
        return 3;
      return loop.dim == blocking.axis ? 1 : blocking.block[loop.dim] > 1 ? 2 : 0;
    };
    llvm::stable_sort(loops, [&](const Loop &a, const Loop &b) { return rankOf(a) < rankOf(b); });
    if (blocking.sumsPairs)
      loops.push_back({unsigned(sizes.size() - 1), unsigned(sizes.size() - 1), 2});
    for (auto [number, loop] : llvm::enumerate(loops))
      local[loop.dim] += Expr::dim(firstLoop + number);
    for (Expr &address : addresses)
      address = address.substituteDims(local);
  }

  unsigned firstSummed() const {
    return llvm::count_if(loops, [&](const Loop &loop) { return stage.isParallel(loop.dim); });
  }

  /// A long sum is taken in parts in any case, or its rounding error would outgrow eager's.
  int64_t depth() const {
    const Loop &outer = loops[firstSummed()];
    if (blocking.depth)
      return std::llround(
          std::ceil(blocking.depth * estimate(outer.length) / estimate(lengths[outer.outerDim])));
    int64_t most = maxTerms * (stage.isParallel(blocking.axis) ? 1 : blocking.lanes);
    Expr inner = 1;
    for (const Loop &loop : llvm::drop_begin(loops, firstSummed() + 1))
      inner *= loop.length;
    if (upperBound(outer.length * inner).value_or(INT64_MAX) <= 2 * most)
      return 0;
    return int64_t(llvm::alignTo(uint64_t(std::ceil(double(most) / estimate(inner))),
                                 blocking.block[outer.dim]));
  }

  Expr strideOf(unsigned operand, unsigned loop) const {
    return *strideAlong(addresses[operand], firstLoop + loop);
  }

  void addView(unsigned operand, SmallVector<Value> &views, SmallVector<AffineMap> &maps) {
    size_t count = operand == 2 ? firstSummed() : loops.size();
    Expr offset = addresses[operand];
    SmallVector<OpFoldResult> spans, strides;
    for (unsigned number = 0; number < count; ++number) {
      Expr stride = strideOf(operand, number);
      offset = offset - stride * Expr::dim(firstLoop + number);
      spans.push_back(function.emit(loops[number].length));
      strides.push_back(function.emit(stride));
    }
    OpFoldResult start = function.emit(offset);
    views.push_back(memref::ReinterpretCastOp::create(
        function.builder, loc, function.memrefOf(accesses[operand].tensor), start, spans, strides));
    maps.push_back(
        AffineMap::getMultiDimIdentityMap(loops.size(), loc.getContext()).getMajorSubMap(count));
    if (!count)
      maps.back() = AffineMap::get(loops.size(), 0, loc.getContext());
  }

  int64_t elementsIn(int64_t bytes) const {
    return bytes / byteSize(typeOf(accesses[0].tensor).getDType());
  }

  Exprs lines(const Expr &first, int64_t elements) const {
    Exprs all;
    for (int64_t at = 0; at < elements; at += elementsIn(lineBytes))
      all.push_back(first + at);
    return all;
  }

  /// While a block sums its rows of `operand`, it asks for those of the next block.
  Exprs prefetchRows(unsigned operand, unsigned rowLoop) const {
    unsigned termLoop = firstSummed();
    Expr term = Expr::dim(firstLoop + termLoop), pitch = strideOf(operand, rowLoop);
    int64_t unit = 1 + blocking.sumsPairs, rows = blocking.block[loops[rowLoop].dim];
    int64_t step = blocking.block[loops[termLoop].dim] * unit;
    if (termLoop + 1 + blocking.sumsPairs != loops.size() || strideOf(operand, termLoop) != unit)
      return {};
    Expr next = addresses[operand] + pitch * rows;
    if (!blocking.depth && pitch == loops[termLoop].length * unit)
      return lines(next + term * unit * (rows - 1), rows * step);
    Exprs all;
    int64_t turns =
        std::clamp<int64_t>(elementsIn(lineBytes) / step, 1, llvm::bit_ceil(uint64_t(rows)));
    for (int64_t row = 0; row < rows; row += turns)
      all.push_back(next + (mod(term, turns) + row) * pitch);
    return all;
  }

  /// The blocks that share a panel of `operand` each ask for a part of the next one.
  Exprs prefetchPanel(unsigned operand) const {
    int64_t width = blocking.block[blocking.axis] * (1 + blocking.sumsPairs);
    Expr row, rows = 1, within, global = accesses[operand].address();
    double blocks = 1;
    for (unsigned dim : llvm::reverse(blocking.order)) {
      if (!stage.isParallel(dim) || global.usesDim(dim))
        continue;
      row += (blocking.depth ? local[dim] - startOf(dim) : local[dim]) * rows;
      Expr length = blocking.depth ? min(blocking.tile[dim], sizes[dim]) : sizes[dim];
      rows *= length;
      blocks *= estimate(length) / blocking.block[dim];
    }
    unsigned outer = firstSummed(), inner = loops.size() - 1 - blocking.sumsPairs;
    for (unsigned loop = outer; loop <= inner; ++loop)
      within += strideOf(operand, loop) * Expr::dim(firstLoop + loop);
    bool isDense = strideOf(operand, inner) == width;
    if (blocks <= 2)
      return lines(addresses[operand] + (isDense ? elementsIn(aheadBytes)
                                                 : strideOf(operand, inner) *
                                                       (blocking.depth ? depth() : aheadSteps)),
                   width);
    if (!isDense && !blocking.depth)
      return {};
    if (!isDense) {
      // Each takes one line of every step. The last part of a panel is followed by the next panel.
      const Expr &steps = loops[outer].length, pitch = strideOf(operand, outer);
      Expr wraps = floorDiv(Expr::dim(firstLoop + outer) + depth(), steps);
      int64_t line = elementsIn(lineBytes), count = (width + line - 1) / line;
      Expr own = mod(floorDiv(row, std::llround(estimate(rows) / blocks)), count);
      return {addresses[operand] + pitch * depth() + wraps * (width - steps * pitch) + own * line};
    }
    Expr part = strideOf(operand, outer) * (blocking.depth ? depth() : loops[outer].length);
    Expr passed = blocking.depth ? floorDiv(Expr::dim(firstLoop + outer), depth()) * part : 0;
    auto share = int64_t(std::ceil(double(width) / blocks));
    return lines(addresses[operand] - within + passed + part +
                     row * int64_t(estimate(part) / estimate(rows)) +
                     floorDiv(within - passed, width) * share,
                 share);
  }

  Expr startOf(unsigned dim) const {
    return local[dim].substitute([](const Atom &atom) -> std::optional<Expr> {
      return atom.kind == Atom::Kind::Dim && atom.id >= firstLoop ? std::optional(0) : std::nullopt;
    });
  }

  Exprs prefetches(unsigned operand) const {
    if (stage.isParallel(blocking.axis) && accesses[operand].address().usesDim(blocking.axis))
      return accesses[!operand].address().usesDim(blocking.axis) ? Exprs() : prefetchPanel(operand);
    for (unsigned loop = firstSummed(); loop-- > 0;)
      if (strideOf(operand, loop) != 0)
        return prefetchRows(operand, loop);
    return {};
  }

  void emitBody(OpBuilder &body, ValueRange elements) {
    auto variable = [&](const Atom &atom) -> Value {
      if (atom.kind == Atom::Kind::Dim && atom.id >= firstLoop)
        return linalg::IndexOp::create(body, loc, atom.id - firstLoop);
      return function.valueOf(atom);
    };
    if (std::optional<unsigned> operand = blocking.streamed)
      for (const Expr &address : prefetches(*operand))
        memref::PrefetchOp::create(body, loc, function.memrefOf(accesses[*operand].tensor),
                                   emitExpr(body, loc, address, body.getIndexType(), variable),
                                   /*isWrite=*/false, /*localityHint=*/2, /*isDataCache=*/true);
    Scalars scalars(body, loc);
    DType type = typeOf(accesses[0].tensor).getDType();
    Value lhs = scalars.fromMemory(elements[0], type), rhs = scalars.fromMemory(elements[1], type);
    linalg::YieldOp::create(body, loc,
                            Value(math::FmaOp::create(body, loc, lhs, rhs, elements[2])));
  }

  OutlinedKernel &function;
  const Stage &stage;
  const Exprs &sizes;
  Blocking blocking;
  Location loc;
  Dims shared;
  /// Each dimension that `addresses` use, in terms of the tile's origin and the loops.
  Exprs local;
  /// The operands, then the result.
  SmallVector<Access, 3> accesses;
  Exprs addresses, lengths;
  SmallVector<Loop> loops;
};

} // namespace

void emitContraction(OutlinedKernel &function, const Stage &stage) {
  ContractionEmitter(function, stage).emit();
}

} // namespace llvmjit
