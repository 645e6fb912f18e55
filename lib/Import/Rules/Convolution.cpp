// The rule for convolution, in any number of dimensions.
//
// It is one contraction of a padded copy of the input. Its dimensions are the batch, the positions,
// the group and the filter, then the channel and the taps, which are summed.

#include "Arguments.h"
#include "Families.h"
#include "Formulas.h"

namespace llvmjit::importer {
namespace {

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
  for (unsigned axis = 0; axis < axes; ++axis) {
    unsigned dim = axis + 2;
    paddedSizes[dim] += 2 * paddings[axis];
    unpadded[dim] += -paddings[axis];
    Expr slack = paddedSizes[dim] - dilations[axis] * (weight.size(dim) - 1) - 1;
    assume(op, ge(slack, 0));
    sizes.push_back(op.sizes().asSize(floorDiv(slack, strides[axis]) + 1));
    Expr tap = Expr::dim(axes + 4 + axis);
    inInput.push_back(Expr::dim(axis + 1) * strides[axis] + tap * dilations[axis]);
    inWeight.push_back(tap);
  }
  Exprs resultSizes = sizes;
  resultSizes.insert(resultSizes.begin() + 1, weight.size(0));
  sizes.insert(sizes.end(), {groups, filters});
  sizes.insert(sizes.end(), weight.sizes().begin() + 1, weight.sizes().end());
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
