// A block that reaches past the end of a loop repeats the last row, and masks its last vector. So
// one piece of code serves whole and partial blocks, and static and symbolic sizes.

#include "RegisterBlocks.h"

#include "Lanes.h"
#include "NestAnalysis.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/Support/SaveAndRestore.h"

#include <map>

using namespace mlir;

namespace llvmjit {
namespace {

constexpr StringLiteral attributeName = "blocks";

using Values = SmallVector<Value>;
/// One register of a block: its number along each loop.
using Cell = SmallVector<int64_t, 8>;

class BlockEmitter {
public:
  BlockEmitter(Operation *generic, const NestAnalysis &nest, const RegisterBlocks &blocks)
      : nest(nest), blocks(blocks), builder(generic), loc(generic->getLoc()),
        lanes(builder, loc, blocks.lanes), product(*nest.body->getOps<math::FmaOp>().begin()),
        axis(blocks.axis), firstSummed(llvm::count(nest.isParallel, true)),
        lastSummed(nest.lengths.size() - 1 - blocks.sumsPairs), starts(nest.lengths.size()),
        offsets(nest.lengths.size(), Values{lanes.index(0)}) {}

  void run() {
    starts.back() = firstStep = lanes.index(0);
    lastStep = lengthOf(firstSummed);
    if (!blocks.depth)
      return emitParallel(0);
    repeat(firstStep, lastStep, blocks.depth, {}, [&](Value at, const Values &) {
      firstStep = at;
      lastStep = fold<arith::MinSIOp>(add(at, blocks.depth), lastStep);
      emitParallel(0);
      return Values();
    });
  }

private:
  template <typename OpT> Value fold(Value a, Value b) {
    return builder.createOrFold<OpT>(loc, a, b);
  }
  Value add(Value a, int64_t b) { return fold<arith::AddIOp>(a, lanes.index(b)); }
  Value toIndex(OpFoldResult value) { return getValueOrCreateConstantIndexOp(builder, loc, value); }
  Value lengthOf(unsigned loop) { return toIndex(nest.lengths[loop]); }
  bool isWhole(unsigned loop, int64_t unit) const {
    return getConstantIntValue(nest.lengths[loop]).value_or(1) % unit == 0;
  }

  Values repeat(Value from, Value to, int64_t step, const Values &totals,
                function_ref<Values(Value, const Values &)> body) {
    std::optional<int64_t> first = getConstantIntValue(from), last = getConstantIntValue(to);
    if (first && last && *last - *first <= step)
      return *last > *first ? body(from, totals) : totals;
    return scf::ForOp::create(builder, loc, from, to, lanes.index(step), totals,
                              [&](OpBuilder &, Location, Value at, ValueRange running) {
                                scf::YieldOp::create(builder, loc, body(at, running));
                              })
        .getResults();
  }

  /// The lanes of the vector from `at` on that lie within the axis.
  Lanes maskFrom(Value at) {
    if (isWhole(axis, blocks.lanes))
      return Lanes::all();
    Lanes range{Lanes::Kind::Range, nullptr, fold<arith::SubIOp>(lengthOf(axis), at)};
    return Lanes::varying(lanes.toVector(range));
  }

  void emitParallel(unsigned loop) {
    if (loop == firstSummed)
      return emitBlock();
    Value length = lengthOf(loop);
    auto cover = [&](Value from, Value to, int64_t count, int64_t unit) {
      repeat(from, to, count * unit, {}, [&](Value at, const Values &) {
        starts[loop] = at;
        offsets[loop].clear();
        Value last = fold<arith::SubIOp>(add(length, -1), at);
        for (int64_t number = 0; number < count; ++number) {
          Value offset = lanes.index(number * unit);
          bool mayOverhang = number && loop != axis && !isWhole(loop, count);
          offsets[loop].push_back(mayOverhang ? fold<arith::MinSIOp>(offset, last) : offset);
        }
        if (loop == axis)
          mask = maskFrom(add(at, (count - 1) * unit));
        emitParallel(loop + 1);
        return Values();
      });
    };
    int64_t block = blocks.lengths[loop];
    if (loop != axis)
      return cover(lanes.index(0), length, block, 1);
    Value split =
        fold<arith::MulIOp>(fold<arith::DivUIOp>(add(length, blocks.lanes - 1), lanes.index(block)),
                            lanes.index(block));
    cover(lanes.index(0), split, block / blocks.lanes, blocks.lanes);
    if (block > blocks.lanes)
      cover(split, length, 1, blocks.lanes);
  }

  /// All cells, with the loop that has the most registers slowest. Only what the faster loops load
  /// then stays in registers during a step.
  void listCells() {
    auto order = llvm::to_vector(llvm::seq<unsigned>(firstSummed));
    llvm::stable_sort(
        order, [&](unsigned a, unsigned b) { return offsets[a].size() > offsets[b].size(); });
    cells = {Cell(starts.size())};
    for (unsigned loop : order) {
      for (Cell cell : std::exchange(cells, {}))
        for (; cell[loop] < int64_t(offsets[loop].size()); ++cell[loop])
          cells.push_back(cell);
    }
  }

  /// `cell`, but zero along the loops where `operand` does not move.
  Cell project(unsigned operand, Cell cell) const {
    for (auto [number, stride] : llvm::zip(cell, nest.operands[operand].strides))
      number = stride ? number : 0;
    return cell;
  }

  Value scale(unsigned operand, unsigned loop, Value position) {
    OpFoldResult stride = nest.operands[operand].strides[loop];
    return stride ? fold<arith::MulIOp>(position, toIndex(stride)) : lanes.index(0);
  }

  /// The address of a cell's first term.
  Value addressOf(unsigned operand, const Cell &cell) {
    Value address = toIndex(nest.operands[operand].offset);
    for (unsigned loop = 0; loop < firstSummed; ++loop)
      address = fold<arith::AddIOp>(address, scale(operand, loop, starts[loop]));
    for (unsigned loop = 0; loop < firstSummed; ++loop)
      address = fold<arith::AddIOp>(address, scale(operand, loop, offsets[loop][cell[loop]]));
    return address;
  }

  Lanes maskOf(const Cell &cell) const {
    return cell[axis] + 1 == int64_t(offsets[axis].size()) ? mask : Lanes::all();
  }

  void emitBlock() {
    listCells();
    for (unsigned operand : {0, 1}) {
      firstTerms[operand].clear();
      for (const Cell &cell : cells)
        if (Value &address = firstTerms[operand][project(operand, cell)]; !address)
          address = addressOf(operand, cell);
    }
    Value zero = lanes.toVector(Lanes::uniform(nest.operands[2].identity));
    Values totals = emitSummed(firstSummed, Values(cells.size(), zero));
    store(axis >= firstSummed ? sumLanes(totals) : totals);
  }

  /// `totals` are scalars if the axis is summed.
  void store(Values totals) {
    Value buffer = nest.operands[2].buffer;
    bool areVectors = axis < firstSummed;
    SmallVector<Lanes> addresses;
    for (const Cell &cell : cells)
      addresses.push_back(areVectors ? Lanes{Lanes::Kind::Linear, addressOf(2, cell),
                                             scale(2, axis, lanes.index(1))}
                                     : Lanes::uniform(addressOf(2, cell)));
    // A repeated row must add to the old value, so all loads come before the first store.
    if (blocks.depth) {
      auto keep = [&](OpBuilder &, Location) { scf::YieldOp::create(builder, loc, totals); };
      auto addOld = [&](OpBuilder &, Location) {
        Values sums = totals;
        for (auto [sum, cell, address] : llvm::zip(sums, cells, addresses))
          sum = fold<arith::AddFOp>(sum, lanes.load(buffer, address, maskOf(cell)).value);
        scf::YieldOp::create(builder, loc, sums);
      };
      Value isFirst =
          arith::CmpIOp::create(builder, loc, arith::CmpIPredicate::eq, firstStep, lanes.index(0));
      totals = scf::IfOp::create(builder, loc, isFirst, keep, addOld).getResults();
    }
    for (auto [total, cell, address] : llvm::zip(totals, cells, addresses))
      lanes.store(buffer, address, Lanes::varying(total), maskOf(cell));
  }

  Values emitSummed(unsigned loop, Values totals) {
    if (loop > lastSummed)
      return emitStep(std::move(totals));
    auto descend = [&](Value at, const Values &running) {
      starts[loop] = at;
      return emitSummed(loop + 1, running);
    };
    Value from = loop == firstSummed ? firstStep : lanes.index(0);
    Value to = loop == firstSummed ? lastStep : lengthOf(loop);
    if (loop != axis)
      return repeat(from, to, 1, totals, descend);
    Value split = fold<arith::AndIOp>(to, lanes.index(-blocks.lanes));
    totals = repeat(from, split, blocks.lanes, totals, descend);
    llvm::SaveAndRestore restore(mask, maskFrom(split));
    return repeat(split, to, blocks.lanes, totals, descend);
  }

  /// `value`, which the body computes from `known`, in all lanes or as an index.
  Value evaluate(Value value, IRMapping &known) {
    Operation *op = value.getDefiningOp();
    if (known.contains(value) || !op || op->getBlock() != nest.body)
      return known.lookupOrDefault(value);
    if (auto index = dyn_cast<linalg::IndexOp>(op))
      return starts[index.getDim()];
    Value result = lanes.applyTo(op, llvm::map_to_vector(op->getOperands(), [&](Value operand) {
                                   return evaluate(operand, known);
                                 }));
    if (!op->getNumOperands() && !value.getType().isIndex())
      result = lanes.toVector(Lanes::uniform(result));
    known.map(value, result);
    return result;
  }

  /// Two bfloat16 to a lane.
  Value loadPairs(Value buffer, Value address, bool isVector, const Lanes &active) {
    auto cast = [&](Value vector, int64_t count, Type element) -> Value {
      return vector::BitCastOp::create(builder, loc, VectorType::get(count, element), vector);
    };
    int64_t count = 2 * blocks.lanes;
    Lanes run{Lanes::Kind::Linear, address, lanes.index(1)};
    if (!isVector) {
      Value pair = LaneBuilder(builder, loc, 2).load(buffer, run, Lanes::all()).value;
      pair = vector::ExtractOp::create(builder, loc, cast(pair, 1, builder.getI32Type()), 0);
      return cast(lanes.toVector(Lanes::uniform(pair)), count, builder.getBF16Type());
    }
    Lanes doubled = active;
    if (!active.isAll())
      doubled.value = vector::ShuffleOp::create(
          builder, loc, active.value, active.value,
          llvm::map_to_vector(llvm::seq(count), [](int64_t lane) { return lane / 2; }));
    return cast(LaneBuilder(builder, loc, count).load(buffer, run, doubled).value, count,
                builder.getBF16Type());
  }

  Value load(unsigned operand, Value address, const Lanes &active) {
    Value buffer = nest.operands[operand].buffer;
    bool isVector = bool(nest.operands[operand].strides[axis]);
    if (blocks.sumsPairs)
      return loadPairs(buffer, address, isVector, active);
    Lanes run =
        isVector ? Lanes{Lanes::Kind::Linear, address, lanes.index(1)} : Lanes::uniform(address);
    IRMapping known;
    known.map(nest.body->getArgument(operand), lanes.toVector(lanes.load(buffer, run, active)));
    return evaluate(product.getOperand(operand), known);
  }

  Values emitStep(Values totals) {
    IRMapping known;
    for (auto prefetch : nest.body->getOps<memref::PrefetchOp>()) {
      known.map(prefetch.getIndices().front(), evaluate(prefetch.getIndices().front(), known));
      builder.clone(*prefetch, known);
    }
    std::array<Value, 2> moved;
    std::array<std::map<Cell, Value>, 2> loaded;
    for (unsigned operand : {0, 1}) {
      moved[operand] = lanes.index(0);
      for (unsigned loop = firstSummed; loop <= lastSummed; ++loop)
        moved[operand] = fold<arith::AddIOp>(moved[operand], scale(operand, loop, starts[loop]));
    }
    auto factor = [&](unsigned operand, const Cell &cell) {
      Cell own = project(operand, cell);
      Value &value = loaded[operand][own];
      if (!value)
        value = load(operand, fold<arith::AddIOp>(firstTerms[operand][own], moved[operand]),
                     maskOf(cell));
      return value;
    };
    for (auto [total, cell] : llvm::zip(totals, cells)) {
      Value lhs = factor(0, cell), rhs = factor(1, cell);
      if (blocks.sumsPairs)
        total =
            LLVM::CallIntrinsicOp::create(builder, loc, total.getType(),
                                          builder.getStringAttr("llvm.x86.avx512bf16.dpbf16ps.512"),
                                          ValueRange{total, lhs, rhs})
                .getResult(0);
      else
        total = math::FmaOp::create(builder, loc, lhs, rhs, total);
    }
    return totals;
  }

  /// Adds up the lanes of each total. Each round halves the lanes that hold parts of one sum, and
  /// so packs two vectors into one.
  Values sumLanes(Values totals) {
    int64_t count = blocks.lanes;
    for (int64_t parts = count / 2; parts; parts /= 2) {
      Values packed;
      for (size_t first = 0; first < totals.size(); first += 2) {
        auto half = [&](int64_t shift) -> Value {
          auto picks = llvm::map_to_vector(llvm::seq(count), [&](int64_t lane) {
            return lane / parts * 2 * parts + lane % parts + shift;
          });
          return vector::ShuffleOp::create(builder, loc, totals[first],
                                           totals[std::min(first + 1, totals.size() - 1)], picks);
        };
        Value low = half(0);
        packed.push_back(fold<arith::AddFOp>(low, half(parts)));
      }
      totals = std::move(packed);
    }
    return llvm::map_to_vector(llvm::seq<int64_t>(cells.size()), [&](int64_t number) -> Value {
      return vector::ExtractOp::create(builder, loc, totals[number / count], number % count);
    });
  }

  const NestAnalysis &nest;
  const RegisterBlocks &blocks;
  OpBuilder builder;
  Location loc;
  LaneBuilder lanes;
  math::FmaOp product;
  unsigned axis, firstSummed, lastSummed;
  /// For each loop, where the block or step starts, and how far from there each register is.
  Values starts;
  SmallVector<Values> offsets;
  /// The part of the outermost summed loop that is being taken.
  Value firstStep, lastStep;
  /// Of the last vector along the axis.
  Lanes mask = Lanes::all();
  SmallVector<Cell> cells;
  std::array<std::map<Cell, Value>, 2> firstTerms;
};

} // namespace

std::optional<RegisterBlocks> RegisterBlocks::of(Operation *generic) {
  auto fields = generic->getAttrOfType<DictionaryAttr>(attributeName);
  if (!fields)
    return std::nullopt;
  auto number = [&](StringRef name) { return fields.getAs<IntegerAttr>(name).getInt(); };
  return RegisterBlocks{llvm::to_vector(fields.getAs<DenseI64ArrayAttr>("lengths").asArrayRef()),
                        number("axis"), number("lanes"), number("depth"),
                        fields.contains("sumsPairs")};
}

void RegisterBlocks::setOn(Operation *generic) const {
  Builder builder(generic);
  NamedAttrList fields;
  fields.append("lengths", builder.getDenseI64ArrayAttr(lengths));
  for (auto [name, value] : {std::pair("axis", axis), {"lanes", lanes}, {"depth", depth}})
    fields.append(name, builder.getI64IntegerAttr(value));
  if (sumsPairs)
    fields.append("sumsPairs", builder.getUnitAttr());
  generic->setAttr(attributeName, fields.getDictionary(builder.getContext()));
}

LogicalResult emitRegisterBlocks(Operation *generic, const NestAnalysis &nest,
                                 const RegisterBlocks &blocks) {
  for (const NestAnalysis::Operand &input : ArrayRef(nest.operands).drop_back())
    if (OpFoldResult stride = input.strides[blocks.axis];
        stride && !isConstantIntValue(stride, 1 + blocks.sumsPairs))
      return generic->emitOpError("expected its inputs to be contiguous along the axis");
  BlockEmitter(generic, nest, blocks).run();
  return success();
}

} // namespace llvmjit
