// Rules for softmax and for layer, group and batch normalization, and for their gradients.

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

Results softmaxGradient(Op &op) {
  Val y = widen(op.tensor("output")), g = op.value("grad_output", y.dtype());
  return y * (g - reduce(Fold::Sum, g * y, op.dims("dim", y.rank()), /*keepDims=*/true));
}

Results logSoftmaxGradient(Op &op) {
  Val y = widen(op.tensor("output")), g = op.value("grad_output", y.dtype());
  return g - exp(y) * reduce(Fold::Sum, g, op.dims("dim", y.rank()), /*keepDims=*/true);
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

/// Takes the channels of a group norm's input apart into two dimensions, and back.
struct Groups {
  Groups(const Op &op, const Val &input)
      : inputSizes(input.sizes()), sizes(inputSizes), splitMap(identityMap(input.rank() + 1)),
        joinMap(identityMap(input.rank())) {
    Expr batch = input.size(0), channels = input.size(1), groups = op.fixedInteger("group");
    assumeSizes(op, {op.integer("N"), op.integer("C"), op.integer("HxW")},
                {batch, channels, countAlong(input, dimRange(2, input.rank()))});
    assume(op, eq(mod(channels, groups), 0));

    Expr perGroup = op.sizes().asSize(floorDiv(channels, groups));
    sizes[1] = perGroup;
    sizes.insert(sizes.begin() + 1, groups);
    splitMap[2] += splitMap[1] * perGroup;
    splitMap.erase(splitMap.begin() + 1);
    joinMap[1] = mod(Expr::dim(1), perGroup);
    joinMap.insert(joinMap.begin() + 1, floorDiv(Expr::dim(1), perGroup));
    statisticSizes = {batch, groups};
    channelSizes = {groups, perGroup};
    channelSizes.resize(input.rank(), 1);
  }

  Val split(const Val &x) const { return x.reindex(sizes, splitMap); }
  Val join(const Val &x) const { return x.reindex(inputSizes, joinMap); }

  Exprs inputSizes, sizes, splitMap, joinMap, statisticSizes, channelSizes;
};

Results groupNorm(Op &op) {
  Val input = nonEmptyInput(op);
  Groups groups(op, input);
  Val x = groups.split(input);
  Statistics statistics(x, dimRange(2, x.rank()));
  Val scale = inverseDeviation(op, statistics.variance);
  return {groups.join(scaleAndShift(op, x, statistics.mean, scale, groups.channelSizes)),
          statistics.mean.reshape(groups.statisticSizes), scale.reshape(groups.statisticSizes)};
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

//===-- Their gradients -----------------------------------------------------------------------===//

/// The gradient of the input of a normalization over `dims`. `g` is that of `normal`, the input
/// less its mean and times `scale`. The sums over `dims` are those of `g` and of `g * normal`.
Val inputGradient(const Val &g, const Val &normal, const Val &scale, const Dims &dims,
                  const Val &sum, const Val &dot) {
  Val share = 1 / g.emitter().integer(countAlong(normal, dims), g.dtype());
  return fma(normal, -(dot * share), g - sum * share) * scale;
}

Val sumOver(const Val &x, const Dims &dims) { return reduce(Fold::Sum, x, dims, true); }

Results layerNormGradients(Op &op) {
  Val x = nonEmptyInput(op);
  DType type = x.dtype();
  unsigned outer = x.rank() - op.integers("normalized_shape").size();
  Exprs rowSizes(x.sizes().begin(), x.sizes().begin() + outer);
  rowSizes.resize(x.rank(), 1);
  Val g = op.value("grad_out", type), scale = op.value("rstd", type).reshape(rowSizes);
  Val normal = (x - op.value("mean", type).reshape(rowSizes)) * scale;
  Val weighted = op.has("weight") ? g * op.value("weight", type) : g;
  Dims rows = dimRange(0, outer), dims = dimRange(outer, x.rank());
  return wantedGradients(op, {inputGradient(weighted, normal, scale, dims, sumOver(weighted, dims),
                                            sumOver(weighted * normal, dims)),
                              reduce(Fold::Sum, g * normal, rows), reduce(Fold::Sum, g, rows)});
}

Results groupNormGradients(Op &op) {
  Val input = nonEmptyInput(op);
  DType type = input.dtype();
  Groups groups(op, input);
  Val x = groups.split(input), g = groups.split(op.value("grad_out", type));
  auto statistic = [&](const char *name) {
    return appendUnitDims(op.value(name, type).reshape(groups.statisticSizes), x.rank() - 2);
  };
  Val scale = statistic("rstd"), normal = (x - statistic("mean")) * scale;
  Val weight =
      op.has("weight") ? op.value("weight", type).reshape(groups.channelSizes) : x.constant(1);
  // All four sums come from these two, which have an element for each sample and channel.
  Val sum = sumOver(g, dimRange(3, x.rank())), dot = sumOver(g * normal, dimRange(3, x.rank()));
  auto byChannel = [&](const Val &sums) { return sumOver(sums, {0}).reshape({input.size(1)}); };
  return wantedGradients(
      op, {groups.join(inputGradient(g * weight, normal, scale, dimRange(2, x.rank()),
                                     sumOver(sum * weight, {2}), sumOver(dot * weight, {2}))),
           byChannel(dot), byChannel(sum)});
}

Results batchNormGradients(Op &op) {
  Val x = nonEmptyInput(op), g = op.value("grad_out", x.dtype());
  Exprs flat = {x.size(1)}, channelSizes = flat;
  channelSizes.resize(x.rank() - 1, 1);
  auto byChannel = [&](const char *name) {
    return op.value(name, x.dtype()).reshape(channelSizes);
  };
  bool trains = op.flag("train");
  Val scale = trains ? byChannel("save_invstd") : inverseDeviation(op, byChannel("running_var"));
  Val normal = (x - byChannel(trains ? "save_mean" : "running_mean")) * scale;
  Dims dims = dimRange(1, x.rank());
  dims[0] = 0;
  Val sum = sumOver(g, dims), dot = sumOver(g * normal, dims);
  if (op.has("weight"))
    scale = scale * byChannel("weight");
  return wantedGradients(op, {trains ? inputGradient(g, normal, scale, dims, sum, dot) : g * scale,
                              dot.reshape(flat), sum.reshape(flat)});
}

} // namespace

void addNormalizationRules(RuleTable &rules) {
  rules["_softmax"] = softmax;
  rules["_log_softmax"] = logSoftmax;
  rules["_safe_softmax"] = safeSoftmax;
  rules["native_layer_norm"] = layerNorm;
  rules["native_group_norm"] = groupNorm;
  rules["native_batch_norm"] = rules["_native_batch_norm_legit_no_training"] = batchNorm;

  rules["_softmax_backward_data"] = softmaxGradient;
  rules["_log_softmax_backward_data"] = logSoftmaxGradient;
  rules["native_layer_norm_backward"] = layerNormGradients;
  rules["native_group_norm_backward"] = groupNormGradients;
  rules["native_batch_norm_backward"] = batchNormGradients;
}

} // namespace llvmjit::importer
