// Winograd's F(m x m, 3 x 3): a convolution is cut into tiles of m by m results, and each is
// A (G g G' * B d B') A' for its filter g and its patch d of the input. The middle product is
// elementwise and is summed over channels, with (m + 2)^2 multiplications in place of 9 m^2.
//
// Every step is a contraction, so nothing later knows of this. The matrices are those of Toom-Cook
// interpolation at a few points and at infinity.

#include "Frozen.h"
#include "llvmjit/Support/Bounds.h"
#include "llvmjit/Transforms/Passes.h"
#include "llvmjit/Transforms/Stage.h"

#include <cmath>

using namespace mlir;
using namespace llvmjit::trace;

namespace llvmjit {

#define GEN_PASS_DEF_WINOGRAD
#include "llvmjit/Transforms/Passes.h.inc"

namespace {

// The dimensions of a convolution, as its rule makes them.
enum : uint8_t { Batch, Row, Column, Group, Filter, Channel, TapRow, TapColumn, DimCount };
constexpr int64_t taps = 3;

using Matrix = SmallVector<SmallVector<double, 6>, 6>;

struct Transforms {
  /// These points have about the least rounding error, and are exact in binary.
  explicit Transforms(int64_t side) : output(side) {
    SmallVector<double> points = {0, 1, -1};
    if (side == 4)
      points = {0, 0.625, -0.625, 1.5, -1.5};
    for (size_t skipped = 0; skipped <= points.size(); ++skipped) {
      bool isInfinity = skipped == points.size();
      auto power = [&](int64_t exponent, int64_t count) {
        return isInfinity ? exponent == count - 1 : std::pow(points[skipped], exponent);
      };
      // The polynomial that is zero at all other points, and its value at this one.
      auto &coefficients = input.emplace_back(points.size() + 1);
      double value = coefficients[0] = 1;
      for (auto [number, point] : llvm::enumerate(points)) {
        if (number == skipped)
          continue;
        for (size_t degree = coefficients.size(); degree-- > 0;)
          coefficients[degree] =
              (degree ? coefficients[degree - 1] : 0) - point * coefficients[degree];
        value *= isInfinity ? 1 : points[skipped] - point;
      }
      filter.push_back({power(0, taps) / value, power(1, taps) / value, power(2, taps) / value});
      for (int64_t row = 0; row < side; ++row)
        output[row].push_back(power(row, side));
    }
  }

  Matrix input, filter, output;
};

bool isPlainConvolution(ContractOp op) {
  Exprs sizes = op.getSizes();
  if (sizes.size() != DimCount || op.getType().getRank() != Channel || sizes[Group] != 1 ||
      sizes[TapRow] != taps || sizes[TapColumn] != taps ||
      !op.getLhs().getType().getElementType().isF32())
    return false;
  // The input depends on a position and its tap only through their sum.
  Exprs summed = identityMap(DimCount);
  summed[Row] += std::exchange(summed[TapRow], 0);
  summed[Column] += std::exchange(summed[TapColumn], 0);
  summed[Filter] = 0;
  auto moves = [](const Expr &index) {
    return index.usesDim(Batch) || index.usesDim(Row) || index.usesDim(Column);
  };
  return compose(op.getLhsMap(), summed, sizes) == op.getLhsMap() &&
         llvm::none_of(op.getRhsMap(), moves);
}

/// The side of the tiles that save the most, if any save enough. Costs are in multiply-adds.
std::optional<int64_t> chooseSide(const Exprs &sizes) {
  constexpr double weightCost = 16, transformCost = 24, leastSaving = 0.2;
  double channels = estimate(sizes[Channel]), filters = estimate(sizes[Filter]);
  auto tilesOf = [&](int64_t side) {
    return estimate(sizes[Batch] * ceilDiv(sizes[Row], side) * ceilDiv(sizes[Column], side));
  };
  double best = tilesOf(1) * taps * taps * channels * filters * (1 - leastSaving);
  std::optional<int64_t> chosen;
  for (int64_t side : {2, 4}) {
    double tiles = tilesOf(side);
    double cost =
        double((side + 2) * (side + 2)) * (channels * filters * std::hypot(tiles, weightCost) +
                                           tiles * (channels + filters) * transformCost);
    if (cost < best) {
      best = cost;
      chosen = side;
    }
  }
  return chosen;
}

class Rewriter {
public:
  Rewriter(ContractOp op, int64_t side)
      : op(op), builder(op), loc(op.getLoc()), sizes(op.getSizes()), side(side), span(side + 2),
        rows(ceilDiv(sizes[Row], side)), columns(ceilDiv(sizes[Column], side)) {}

  void run() {
    Transforms transforms(side);
    Value mixed =
        createContract(builder, loc, transformInput(constant(transforms.input)),
                       {d(0), d(1), d(2), d(3), d(4), d(6)},
                       transformFilters(constant(transforms.filter)), {d(0), d(1), d(6), d(5)},
                       {span, span, sizes[Batch], rows, columns, sizes[Filter], sizes[Channel]}, 1);
    Value matrix = constant(transforms.output);
    Value half = apply(matrix, 2, mixed, {d(6), d(4), d(0), d(1), d(3), d(5)},
                       {sizes[Batch], rows, side, columns, span, sizes[Filter]});
    Value tiles = apply(matrix, 4, half, {d(0), d(1), d(2), d(3), d(6), d(5)},
                        {sizes[Batch], rows, side, columns, side, sizes[Filter]});
    assertFinite(tiles);
    op.replaceAllUsesWith(
        createReindex(builder, loc, tiles, op.getType().getSizes(),
                      {d(Batch), floorDiv(d(Row), side), mod(d(Row), side),
                       floorDiv(d(Column), side), mod(d(Column), side), d(Filter)}));
  }

private:
  static Expr d(unsigned dim) { return Expr::dim(dim); }

  Value number(double value) {
    return createConstant(builder, loc, builder.getF32FloatAttr(float(value)));
  }

  Value isEqual(Value a, Value b) {
    NamedAttribute equal("predicate", PredicateAttr::get(op.getContext(), Predicate::eq));
    return createElementwise(builder, loc, CompareOp::getOperationName(), {a, b},
                             builder.getI1Type(), equal);
  }

  Value constant(const Matrix &matrix) {
    auto width = int64_t(matrix.front().size());
    auto type = trace::TensorType::get({int64_t(matrix.size()), width}, builder.getI64Type());
    Value position = IndexOp::create(builder, loc, type, d(0) * width + d(1)), chosen = number(0);
    position = createCast(builder, loc, position, DType::F32);
    for (int64_t at = 0; at < int64_t(matrix.size()) * width; ++at)
      if (double element = matrix[at / width][at % width])
        chosen = createElementwise(builder, loc, SelectOp::getOperationName(),
                                   {isEqual(position, number(double(at))), number(element), chosen},
                                   builder.getF32Type());
    return chosen;
  }

  /// The rows of `matrix` lie along `dim` of a result of `resultSizes`. Its columns are summed, as
  /// one more dimension that `map` may use.
  Value apply(Value matrix, unsigned dim, Value tensor, const Exprs &map, Exprs resultSizes) {
    Exprs inMatrix = {d(dim), d(resultSizes.size())};
    resultSizes.push_back(typeOf(matrix).getSizes().back());
    return createContract(builder, loc, matrix, inMatrix, tensor, map, resultSizes, 1);
  }

  Value transformInput(Value matrix) {
    Exprs inputSizes = {sizes[Batch], sizes[Row] + 2, sizes[Column] + 2, sizes[Channel]};
    Value input =
        createReindex(builder, loc, op.getLhs(), inputSizes,
                      compose(op.getLhsMap(), {d(0), d(1), d(2), 0, 0, d(3), 0, 0}, inputSizes));
    Expr width = columns * side + 2;
    input =
        createReindex(builder, loc, input, {sizes[Batch], rows * side + 2, width, sizes[Channel]},
                      identityMap(4), {}, number(0));
    Value half = apply(matrix, 2, input, {d(0), d(1) * side + d(5), d(3), d(4)},
                       {sizes[Batch], rows, span, width, sizes[Channel]});
    return apply(matrix, 1, half, {d(2), d(3), d(0), d(4) * side + d(6), d(5)},
                 {span, span, sizes[Batch], rows, columns, sizes[Channel]});
  }

  Value transformFilters(Value matrix) {
    Exprs inFilters = compose(op.getRhsMap(), {0, 0, 0, 0, d(3), d(2), d(4), d(1)}, {});
    Value half =
        apply(matrix, 0, op.getRhs(), inFilters, {span, taps, sizes[Channel], sizes[Filter]});
    return apply(matrix, 1, half, {d(0), d(4), d(2), d(3)},
                 {span, span, sizes[Channel], sizes[Filter]});
  }

  /// The transforms spread an infinity or a NaN over its tile, so eager has to run then. They also
  /// multiply by their zeros, so one result of each tile tells.
  void assertFinite(Value tiles) {
    Value corners = createReindex(builder, loc, tiles, {sizes[Batch], rows, columns, sizes[Filter]},
                                  {d(0), d(1), 0, d(2), 0, d(3)});
    Value zeros = createElementwise(builder, loc, SubOp::getOperationName(), {corners, corners},
                                    builder.getF32Type());
    Value total = createReduce(builder, loc, Combiner::sum, zeros, {0, 1, 2, 3});
    AssertOp::create(builder, loc, isEqual(total, number(0)));
  }

  ContractOp op;
  OpBuilder builder;
  Location loc;
  Exprs sizes;
  int64_t side, span;
  /// Of tiles.
  Expr rows, columns;
};

struct Winograd : impl::WinogradBase<Winograd> {
  void runOnOperation() override {
    GraphOp graph = getOperation();
    DenseSet<Value> frozen = findFrozen(graph);
    for (ContractOp op : llvm::to_vector(graph.getOps<ContractOp>()))
      if (frozen.contains(op.getRhs()) && !frozen.contains(op) && isPlainConvolution(op))
        if (std::optional<int64_t> side = chooseSide(op.getSizes()))
          Rewriter(op, *side).run();
  }
};

} // namespace
} // namespace llvmjit
