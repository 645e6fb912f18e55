// Rules for softmax and for layer, group and batch normalization.

#include "Arguments.h"
#include "Families.h"
#include "Formulas.h"

namespace llvmjit::importer {
namespace {

//===-- Softmax -------------------------------------------------------------------------------===//

struct SoftmaxRows {
  explicit SoftmaxRows(const Op &op)
      : x(op.operand("self", op.resultType())), dims(op.dims("dim", x.rank())) {}

  /// A NaN reaches the whole row through the sum, so the maximum need not carry it.
  Val peak() const { return reduce(Fold::NanMax, x, dims, /*keepDims=*/true); }
  Val sum(const Val &terms) const { return reduce(Fold::Sum, terms, dims, /*keepDims=*/true); }

  Val x;
  Dims dims;
};

Results softmax(Op &op) {
  SoftmaxRows rows(op);
  Val terms = exp(rows.x - rows.peak());
  return terms * (1 / rows.sum(terms));
}

Results logSoftmax(Op &op) {
  SoftmaxRows rows(op);
  Val shifted = rows.x - rows.peak();
  return shifted - log(rows.sum(exp(shifted)));
}

/// A row that is all -inf gives zeros.
Results safeSoftmax(Op &op) {
  SoftmaxRows rows(op);
  Val peak = rows.peak();
  Val terms = exp(rows.x - where(peak == -infinity, 0, peak));
  Val total = rows.sum(terms);
  return terms * where(total == 0, 0, 1 / total);
}

//===-- Normalization by mean and variance ----------------------------------------------------===//

/// The operators disagree on what the statistics of nothing are.
Val nonEmptyInput(const Op &op) {
  Val x = widen(op.tensor("input"));
  require(x.numel() != 0, "the input is empty");
  return x;
}

/// An optional tensor argument with the given sizes, or null.
Val parameter(const Op &op, const char *name, const Exprs &sizes, DType type) {
  if (!op.has(name))
    return {};
  Val value = op.value(name, type);
  assumeSizes(op, value.sizes(), sizes);
  return value;
}

Val inverseDeviation(const Op &op, const Val &variance) {
  return rsqrt(variance + op.value("eps", variance.dtype()));
}

/// Biased, and with the reduced dimensions kept.
struct Statistics {
  Statistics(const Val &x, const Dims &dims) {
    Moments sums = moments(x, dims);
    count = x.emitter().integer(countAlong(x, dims), x.dtype());
    mean = sums.mean;
    variance = sums.squaredDeviations / count;
  }

  Val count, mean, variance;
};

/// Normalizes with one fma per element, where everything else is the same for a whole channel.
/// `channelSizes` is the shape in which the channels broadcast against `x`.
Val scaleAndShift(const Op &op, const Val &x, const Val &mean, Val scale,
                  const Exprs &channelSizes) {
  Exprs flat = {product(channelSizes)};
  if (Val weight = parameter(op, "weight", flat, x.dtype()))
    scale = scale * weight.reshape(channelSizes);
  Val bias = parameter(op, "bias", flat, x.dtype());
  return fma(x, scale, (bias ? bias.reshape(channelSizes) : x.constant(0)) - mean * scale);
}

Results layerNorm(Op &op) {
  Val x = nonEmptyInput(op);
  Exprs shape = op.integers("normalized_shape");
  assumeSizes(op, Exprs(x.sizes().end() - shape.size(), x.sizes().end()), shape);
  Statistics statistics(x, dimRange(x.rank() - shape.size(), x.rank()));
  Val scale = inverseDeviation(op, statistics.variance);

  Val y = (x - statistics.mean) * scale;
  Val weight = parameter(op, "weight", shape, x.dtype());
  Val bias = parameter(op, "bias", shape, x.dtype());
  if (weight && bias)
    y = fma(y, weight, bias);
  else if (weight || bias)
    y = weight ? y * weight : y + bias;
  return {y, statistics.mean, scale};
}

Results groupNorm(Op &op) {
  Val input = nonEmptyInput(op);
  Expr batch = input.size(0), channels = input.size(1), groups = op.fixedInteger("group");
  assumeSizes(op, {op.integer("N"), op.integer("C"), op.integer("HxW")},
              {batch, channels, countAlong(input, dimRange(2, input.rank()))});
  assume(op, eq(mod(channels, groups), 0));

  Expr perGroup = op.sizes().asSize(floorDiv(channels, groups));
  Exprs sizes = input.sizes(), split = identityMap(input.rank() + 1),
        join = identityMap(input.rank());
  sizes[1] = perGroup;
  sizes.insert(sizes.begin() + 1, groups);
  split[2] += split[1] * perGroup;
  split.erase(split.begin() + 1);
  join[1] = mod(Expr::dim(1), perGroup);
  join.insert(join.begin() + 1, floorDiv(Expr::dim(1), perGroup));
  Val x = input.reindex(sizes, split);
  Exprs channelSizes = {groups, perGroup};
  channelSizes.resize(input.rank(), 1);

  Statistics statistics(x, dimRange(2, x.rank()));
  Val scale = inverseDeviation(op, statistics.variance);
  return {scaleAndShift(op, x, statistics.mean, scale, channelSizes).reindex(input.sizes(), join),
          statistics.mean.reshape({batch, groups}), scale.reshape({batch, groups})};
}

Results batchNorm(Op &op) {
  Val x = nonEmptyInput(op);
  DType type = x.dtype();
  Exprs flat = {x.size(1)}, channelSizes = flat;
  channelSizes.resize(x.rank() - 1, 1);
  Val runningMean = parameter(op, "running_mean", flat, type);
  Val runningVariance = parameter(op, "running_var", flat, type);

  if (!op.has("training") || !op.flag("training")) {
    require(runningMean && runningVariance, "there are no statistics");
    Val scale = inverseDeviation(op, runningVariance).reshape(channelSizes);
    Val nothing = op.emitter.undefined({0}, type);
    return {scaleAndShift(op, x, runningMean.reshape(channelSizes), scale, channelSizes), nothing,
            nothing};
  }

  Dims dims = dimRange(1, x.rank());
  dims[0] = 0;
  Statistics batch(x, dims);
  auto blend = [&](const char *name, const Val &running, const Val &latest) {
    Val momentum = op.value("momentum", type);
    Val blended = momentum * latest.reshape(flat) + (1 - momentum) * running;
    op.overwrite(name, blended.to(op.tensor(name).dtype()));
  };
  if (runningMean)
    blend("running_mean", runningMean, batch.mean);
  if (runningVariance)
    blend("running_var", runningVariance, batch.variance * batch.count / (batch.count - 1));

  // `InvStd` gives 0 rather than infinity where both the variance and eps are 0.
  Val scale = inverseDeviation(op, batch.variance);
  scale = where(scale == infinity, 0, scale);
  return {scaleAndShift(op, x, batch.mean, scale, channelSizes), batch.mean.reshape(flat),
          scale.reshape(flat)};
}

} // namespace

void addNormalizationRules(RuleTable &rules) {
  rules["_softmax"] = softmax;
  rules["_log_softmax"] = logSoftmax;
  rules["_safe_softmax"] = safeSoftmax;
  rules["native_layer_norm"] = layerNorm;
  rules["native_group_norm"] = groupNorm;
  rules["native_batch_norm"] = rules["_native_batch_norm_legit_no_training"] = batchNorm;
}

} // namespace llvmjit::importer
