// The arguments of an outlined kernel, its scratch memory and its loop over tiles.

#include "OutlinedKernel.h"

#include "../ExprEmitter.h"
#include "Scalars.h"
#include "llvmjit/Runtime/Abi.h"
#include "llvmjit/Support/Bounds.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace llvmjit::trace;

namespace llvmjit {

/// On a GPU it is shared memory, of which a kernel may declare 48 KB.
static constexpr int64_t maxStackScratch = 40 << 10;
static constexpr unsigned fixedArguments = 3;

static MemRefType flatType(Type element) { return MemRefType::get(ShapedType::kDynamic, element); }

OutlinedKernel::OutlinedKernel(const Schedule &schedule, Block &entry, Location loc)
    : schedule(schedule), builder(loc.getContext()), loc(loc), entry(entry) {
  findOffsets();
  builder.setInsertionPointToEnd(&entry);
  Type index = builder.getIndexType();
  Value begin = entry.addArgument(index, loc), end = entry.addArgument(index, loc);
  Value scratch = entry.addArgument(flatType(builder.getI8Type()), loc);
  auto valueOfExpr = [&](const Expr &expr) {
    return emitExpr(builder, loc, expr, index, [&](const Atom &atom) { return valueOf(atom); });
  };

  bool onStack = schedule.scratchBytes.constant().value_or(INT64_MAX) <= maxStackScratch;
  scratchBytes = onStack ? 0 : schedule.scratchBytes;
  for (AllocOp alloc : schedule.region->getOps<AllocOp>()) {
    auto found = schedule.scratch.find(alloc);
    if (found == schedule.scratch.end())
      continue;
    const Schedule::Scratch &layout = found->second;
    Type element = Scalars(builder, loc).memoryType(alloc.getType().getDType());
    if (onStack)
      memrefs[alloc] = memref::AllocaOp::create(
          builder, loc, MemRefType::get(layout.elements.constantTerm(), element),
          builder.getI64IntegerAttr(bufferAlignment));
    else
      memrefs[alloc] =
          memref::ViewOp::create(builder, loc, flatType(element), scratch,
                                 valueOfExpr(layout.byteOffset), valueOfExpr(layout.elements));
  }

  // Nothing hoists code later on, and with symbolic sizes each of these takes a division.
  const Exprs &counts = schedule.counts;
  std::map<Expr, Value> hoisted;
  for (const Expr &expr : llvm::concat<const Expr>(counts, schedule.tile))
    if (!expr.isConstant())
      hoisted[expr] = valueOfExpr(expr);
  auto invariant = [&](const Expr &expr) {
    return expr.isConstant() ? valueOfExpr(expr) : hoisted[expr];
  };
  auto loop = scf::ForOp::create(builder, loc, begin, end, valueOfExpr(1));
  builder.setInsertionPointToStart(loop.getBody());
  Value rest = loop.getInductionVar();
  for (unsigned dim = counts.size(); dim-- > 0;) {
    if (counts[dim] == 1)
      continue;
    Value number = rest;
    if (product(std::span(counts).first(dim)) != 1) {
      Value count = invariant(counts[dim]);
      number = arith::RemUIOp::create(builder, loc, rest, count);
      rest = arith::DivUIOp::create(builder, loc, rest, count);
    }
    variables[{Atom::Kind::Dim, dim}] =
        builder.createOrFold<arith::MulIOp>(loc, number, invariant(schedule.tile[dim]));
  }
}

// The launch adds what all addresses in a tensor start from, so kernels that differ only in which
// slice they touch, as in an unrolled loop, are one kernel.
void OutlinedKernel::findOffsets() {
  auto note = [&](const Access &access) {
    if (isLazy(access.tensor.getDefiningOp()) || schedule.isScratch(access.tensor))
      return;
    Expr address = access.address();
    int64_t start = address.constantTerm();
    start = start > 0 && isNonNegative(address - start) ? start : 0;
    int64_t &least = offsetOf.try_emplace(access.tensor, start).first->second;
    least = std::min(least, start);
  };
  for (const Nest &nest : schedule.nests) {
    llvm::for_each(nest.evaluations, note);
    for (const Stage &stage : nest.stages)
      note(stage.write());
  }
}

Value OutlinedKernel::memrefOf(Value buffer) {
  Value &memref = memrefs[buffer];
  if (!memref) {
    Type element = Scalars(builder, loc).memoryType(typeOf(buffer).getDType());
    memref = entry.insertArgument(fixedArguments + tensors.size(), flatType(element), loc);
    tensors.push_back(buffer);
    offsets.emplace_back(offsetOf.lookup(buffer));
  }
  return memref;
}

Expr OutlinedKernel::addressOf(const Access &access, const Exprs &tileOrigin) const {
  auto found = schedule.scratch.find(access.tensor);
  if (found == schedule.scratch.end())
    return access.address() - offsetOf.lookup(access.tensor);
  Exprs position = access.position;
  for (auto [index, loop] : llvm::zip(position, found->second.loops))
    if (loop >= 0)
      index = index - tileOrigin[loop];
  return dot(position, found->second.strides);
}

Value OutlinedKernel::valueOf(const Atom &variable) {
  Value &value = variables[variable];
  if (!value) {
    value = entry.addArgument(builder.getIndexType(), loc);
    symbols.emplace_back(variable);
  }
  return value;
}

OpFoldResult OutlinedKernel::emit(const Expr &expr) {
  if (std::optional<int64_t> fixed = expr.constant())
    return builder.getIndexAttr(*fixed);
  return emitExpr(builder, loc, expr, builder.getIndexType(),
                  [&](const Atom &atom) { return valueOf(atom); });
}

Expr OutlinedKernel::origin(unsigned loop) const {
  return schedule.counts[loop] == 1 ? 0 : Expr::dim(loop);
}

Expr OutlinedKernel::length(unsigned loop) const {
  const Expr &tile = schedule.tile[loop], &size = schedule.sizes[loop];
  return schedule.counts[loop] * tile == size ? tile : min(tile, size - origin(loop));
}

Expr OutlinedKernel::lengthOf(const Stage &stage, unsigned dim) const {
  Dims shared = stage.shared();
  auto loopOf = [&](unsigned own) { return unsigned(llvm::find(shared, own) - shared.begin()); };
  if (loopOf(dim) < shared.size())
    return length(loopOf(dim));
  if (schedule.skipsTriangles && !stage.triangle.empty() && unsigned(stage.triangle[0]) == dim)
    if (unsigned rows = loopOf(stage.triangle[1]); rows < shared.size())
      return min(stage.sizes[dim], origin(rows) + length(rows));
  return stage.sizes[dim];
}

} // namespace llvmjit
