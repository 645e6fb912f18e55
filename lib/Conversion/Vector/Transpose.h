// Copies a tile so that its columns become rows.
#pragma once

#include "Lanes.h"

namespace llvmjit {

/// `rows` runs of `columns` neighbouring elements, `stride` apart from `start` on.
struct Tile {
  mlir::Value buffer, start, stride, rows, columns;
};

/// Stores element (row, column) of `tile` at `column * pitch + row` in `target`. It moves squares
/// of `lanes.count`, so both sides of `target` must be rounded up to a multiple of that.
void transposeInto(const LaneBuilder &lanes, const Tile &tile, mlir::Value target, int64_t pitch);

} // namespace llvmjit
