// The rule for convolution, in any number of dimensions.
//
// It is one contraction of a padded copy of the input. Its dimensions are the batch, the positions,
// the group and the filter, then the channel and the taps, which are summed.

#include "Arguments.h"
#include "Families.h"
#include "Formulas.h"
#include "llvmjit/Support/Bounds.h"

namespace llvmjit::importer {
namespace {

/// The library skips the taps that fall on padding. It is faster if they are more than this share
/// of a convolution with many channels.
constexpr double maxPaddingShare = 0.22;
constexpr int64_t manyChannels = 16;

/// Of the taps of all windows along one axis, the share that falls within the input.
double shareInside(const Expr &size, const Expr &windows, const Expr &taps, int64_t stride,
                   int64_t padding, int64_t dilation) {
  if (!size.isConstant() || !taps.isConstant())
    return 1;
  Expr outside;
  for (int64_t tap = 0; tap < taps.constantTerm(); ++tap) {
    int64_t first = tap * dilation - padding;
    for (const Expr &overhang : {Expr(-first), first + (windows - 1) * stride - (size - 1)})
      outside += min(ceilDiv(max(overhang, 0), stride), windows);
  }
  return 1 - double(outside.constantTerm()) / double((windows * taps).constantTerm());
}

Results convolution(Op &op) {
  require(!op.has("transposed") || !op.flag("transposed"), "it is transposed");
  Val x = op.tensor("input"), weight = op.tensor("weight");
  require(x.rank() == weight.rank(), "it has no batch");
  require(x.numel() != 0 && weight.numel() != 0, "an operand is empty");
  unsigned axes = x.rank() - 2;
  auto perAxis = [&](const char *name) {
    std::vector<int64_t> values = op.fixedIntegers(name);
    values.resize(axes, values.front());
    return values;
  };
  auto strides = perAxis("stride"), paddings = perAxis("padding"), dilations = perAxis("dilation");
  int64_t groups = op.fixedInteger("groups");
  Expr filters = op.sizes().asSize(floorDiv(weight.size(0), groups)), channels = weight.size(1);
  assumeSizes(op, {x.size(1), weight.size(0)}, {channels * groups, filters * groups});

  Expr group = Expr::dim(axes + 1), filter = Expr::dim(axes + 2), channel = Expr::dim(axes + 3);
  Exprs sizes = {x.size(0)}, paddedSizes = x.sizes(), unpadded = identityMap(x.rank());
  Exprs inInput = {Expr::dim(0), group * channels + channel};
  Exprs inWeight = {group * filters + filter, channel};
  double inside = 1;
  for (unsigned axis = 0; axis < axes; ++axis) {
    unsigned dim = axis + 2;
    paddedSizes[dim] += 2 * paddings[axis];
    unpadded[dim] += -paddings[axis];
    Expr slack = paddedSizes[dim] - dilations[axis] * (weight.size(dim) - 1) - 1;
    assume(op, ge(slack, 0));
    sizes.push_back(op.sizes().asSize(floorDiv(slack, strides[axis]) + 1));
    inside *= shareInside(x.size(dim), sizes.back(), weight.size(dim), strides[axis],
                          paddings[axis], dilations[axis]);
    Expr tap = Expr::dim(axes + 4 + axis);
    inInput.push_back(Expr::dim(axis + 1) * strides[axis] + tap * dilations[axis]);
    inWeight.push_back(tap);
  }
  Exprs resultSizes = sizes;
  resultSizes.insert(resultSizes.begin() + 1, weight.size(0));
  sizes.insert(sizes.end(), {groups, filters});
  sizes.insert(sizes.end(), weight.sizes().begin() + 1, weight.sizes().end());
  require(1 - inside <= maxPaddingShare || estimate(channels) < manyChannels ||
              estimate(sizes) < 1 << 24,
          "much of it falls on padding, which the library skips");
  // Within a network the padding is added by the op before, and here it would take a pass of its
  // own.
  require(channels != 1 || groups == 1 || paddedSizes == x.sizes() || op.strides("input")[1] != 1 ||
              !llvm::isa<mlir::BlockArgument>(x.ir()) || estimate(x.sizes()) < 1 << 18,
          "it is depthwise, on a large channels-last input that would have to be padded");
  Val padded = x.reindexOr(paddedSizes, unpadded, x.constant(0));
  Val total = contract({padded, inInput}, {weight, inWeight}, sizes, axes + 1);

  Exprs inTotal = identityMap(x.rank());
  inTotal.erase(inTotal.begin() + 1);
  inTotal.insert(inTotal.end(), {floorDiv(Expr::dim(1), filters), mod(Expr::dim(1), filters)});
  total = total.reindex(resultSizes, inTotal);
  if (!op.has("bias"))
    return total;
  Val bias = op.value("bias", total.dtype());
  assumeSizes(op, bias.sizes(), {weight.size(0)});
  return total + appendUnitDims(bias, axes);
}

} // namespace

void addConvolutionRules(RuleTable &rules) {
  for (const char *name : {"convolution", "conv1d", "conv2d", "conv3d"})
    rules[name] = convolution;
}

} // namespace llvmjit::importer
