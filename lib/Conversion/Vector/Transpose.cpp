// Transposes squares in registers. A gather would fetch each cache line once per element, and at a
// stride that is a power of two the lines evict each other before they are used again.

#include "Transpose.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace llvmjit {

// Each round rotates the bits of (row, column) by one, so half of a full turn swaps the two.
static void transposeSquare(const LaneBuilder &lanes, SmallVector<Value> &rows) {
  int64_t side = lanes.count, half = side / 2;
  for (int64_t done = 1; done < side; done *= 2) {
    SmallVector<Value> next;
    for (int64_t row = 0; row < side; ++row) {
      auto picks = llvm::map_to_vector(llvm::seq(side), [&](int64_t lane) {
        return row % 2 * half + lane / 2 + lane % 2 * side;
      });
      next.push_back(vector::ShuffleOp::create(lanes.builder, lanes.loc, rows[row / 2],
                                               rows[row / 2 + half], picks));
    }
    rows = std::move(next);
  }
}

void transposeInto(const LaneBuilder &lanes, const Tile &tile, Value target, int64_t pitch) {
  OpBuilder &builder = lanes.builder;
  Location loc = lanes.loc;
  OpBuilder::InsertionGuard guard(builder);
  auto openLoop = [&](Value end) {
    auto loop = scf::ForOp::create(builder, loc, lanes.index(0), end, lanes.index(lanes.count));
    builder.setInsertionPointToStart(loop.getBody());
    return loop.getInductionVar();
  };
  auto isRagged = [&](Value length) {
    return getConstantIntValue(length).value_or(1) % lanes.count != 0;
  };
  auto add = [&](Value a, Value b) { return builder.createOrFold<arith::AddIOp>(loc, a, b); };
  auto run = [&](Value start, Value line, Value stride) {
    return Lanes{Lanes::Kind::Linear,
                 add(start, builder.createOrFold<arith::MulIOp>(loc, line, stride)),
                 lanes.index(1)};
  };

  Value firstRow = openLoop(tile.rows), firstColumn = openLoop(tile.columns);
  Lanes mask = Lanes::all();
  if (isRagged(tile.columns))
    mask.step = arith::SubIOp::create(builder, loc, tile.columns, firstColumn);
  SmallVector<Value> square;
  for (unsigned i = 0; i < lanes.count; ++i) {
    Value row = add(firstRow, lanes.index(i));
    if (isRagged(tile.rows))
      row = arith::MinSIOp::create(builder, loc, row, add(tile.rows, lanes.index(-1)));
    square.push_back(
        lanes.load(tile.buffer, run(add(tile.start, firstColumn), row, tile.stride), mask).value);
  }
  transposeSquare(lanes, square);
  for (unsigned i = 0; i < lanes.count; ++i)
    lanes.store(target, run(firstRow, add(firstColumn, lanes.index(i)), lanes.index(pitch)),
                Lanes::varying(square[i]), Lanes::all());
}

} // namespace llvmjit
