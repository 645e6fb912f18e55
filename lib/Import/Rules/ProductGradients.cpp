// Rules for the backward operators of convolution and attention, as contractions.

#include "Arguments.h"
#include "Families.h"
#include "Formulas.h"
#include "llvmjit/Support/Bounds.h"

namespace llvmjit::importer {
namespace {

//===-- Convolution ---------------------------------------------------------------------------===//

/// From this many channels and filters on, LibTorch runs near the machine's peak, so that a
/// contraction cannot afford to multiply by zeros.
constexpr double manyChannels = 32;

class Convolution {
public:
  explicit Convolution(const Op &op)
      : op(op), x(op.tensor("input")), weight(op.tensor("weight")), g(op.tensor("grad_output")),
        axes(x.rank() - 2), groups(op.fixedInteger("groups")),
        filters(op.sizes().asSize(floorDiv(weight.size(0), groups))), channels(weight.size(1)) {
    require(!op.flag("transposed"), "it is transposed");
    require(x.numel() != 0 && weight.numel() != 0, "an operand is empty");
    for (auto [name, values] :
         {std::pair("stride", &strides), {"padding", &paddings}, {"dilation", &dilations}}) {
      *values = op.fixedIntegers(name);
      values->resize(axes, values->front());
    }
  }

  /// A convolution of the padded gradient with the flipped filters. Under a stride, each *phase*
  /// of the input meets only every so many taps, and has a filter of its own. The dimensions are
  /// the batch, the positions, the phases, the group and the channel, then the filter and the taps.
  Val inputGradient() const {
    unsigned rank = 2 * axes + 3;
    Expr group = Expr::dim(rank - 2), channel = Expr::dim(rank - 1), filter = Expr::dim(rank);
    Exprs sizes(rank + 1 + axes), paddedSizes = g.sizes(), unpadded = identityMap(x.rank());
    Exprs inGradient = {Expr::dim(0), group * filters + filter};
    Exprs inWeight = {group * filters + filter, channel}, weightSizes = weight.sizes();
    Exprs inTotal(rank);
    for (unsigned axis = 0; axis < axes; ++axis) {
      unsigned dim = axis + 2, position = axis + 1, phase = axes + 1 + axis, tap = rank + 1 + axis;
      int64_t stride = strides[axis], skipped = paddings[axis] / stride;
      require(stride == 1 || dilations[axis] == 1, "it has both a stride and a dilation");
      Expr taps = op.sizes().asSize(ceilDiv(weight.size(dim), stride));
      Expr reach = dilations[axis] * (taps - 1), offset = Expr::dim(dim) + paddings[axis] % stride;
      sizes[position] = op.sizes().asSize(ceilDiv(x.size(dim) + paddings[axis] % stride, stride));
      sizes[phase] = stride;
      sizes[tap] = taps;
      paddedSizes[dim] = sizes[position] + reach;
      unpadded[dim] += skipped - reach;
      weightSizes[dim] = taps * stride;
      inGradient.push_back(Expr::dim(position) + Expr::dim(tap) * dilations[axis]);
      inWeight.push_back((taps - 1 - Expr::dim(tap)) * stride + Expr::dim(phase));
      inTotal[position] = floorDiv(offset, stride);
      inTotal[phase] = mod(offset, stride);
    }
    require(weightSizes == weight.sizes() || weight.numel() == weight.size(0) * channels ||
                std::min(estimate(channels), estimate(filters)) < manyChannels,
            "many terms of the input's gradient would be zero");
    sizes[0] = x.size(0);
    std::ranges::copy(Exprs{groups, channels, filters}, sizes.begin() + rank - 2);
    inTotal[0] = Expr::dim(0);
    inTotal[rank - 2] = floorDiv(Expr::dim(1), channels);
    inTotal[rank - 1] = mod(Expr::dim(1), channels);
    return contract({g.reindexOr(paddedSizes, unpadded, g.constant(0)), inGradient},
                    {weight.reindexOr(weightSizes, identityMap(x.rank()), g.constant(0)), inWeight},
                    sizes, axes + 1)
        .reindex(x.sizes(), inTotal);
  }

  /// Its dimensions are the group, the taps, the channel and the filter, then the batch and the
  /// positions, which are summed.
  Val weightGradient() const {
    Expr group = Expr::dim(0), channel = Expr::dim(axes + 1), filter = Expr::dim(axes + 2);
    Exprs sizes = {groups}, paddedSizes = x.sizes(), unpadded = identityMap(x.rank());
    Exprs inInput = {Expr::dim(axes + 3), group * channels + channel};
    Exprs inGradient = {Expr::dim(axes + 3), group * filters + filter};
    Exprs inTotal = {floorDiv(Expr::dim(0), filters)};
    for (unsigned axis = 0; axis < axes; ++axis) {
      unsigned dim = axis + 2;
      paddedSizes[dim] += 2 * paddings[axis];
      unpadded[dim] += -paddings[axis];
      sizes.push_back(weight.size(dim));
      inGradient.push_back(Expr::dim(axes + 4 + axis));
      inInput.push_back(inGradient.back() * strides[axis] + Expr::dim(axis + 1) * dilations[axis]);
      inTotal.push_back(Expr::dim(dim));
    }
    sizes.insert(sizes.end(), {channels, filters, x.size(0)});
    sizes.insert(sizes.end(), g.sizes().begin() + 2, g.sizes().end());
    inTotal.insert(inTotal.end(), {Expr::dim(1), mod(Expr::dim(0), filters)});
    return contract({x.reindexOr(paddedSizes, unpadded, x.constant(0)), inInput}, {g, inGradient},
                    sizes, axes + 1)
        .reindex(weight.sizes(), inTotal);
  }

  Val biasGradient() const {
    Dims dims = dimRange(1, g.rank());
    dims[0] = 0;
    return reduce(Fold::Sum, widen(g), dims);
  }

private:
  const Op &op;
  Val x, weight, g;
  unsigned axes;
  Expr groups, filters, channels;
  std::vector<int64_t> strides, paddings, dilations;
};

Results convolutionGradients(Op &op) {
  Convolution convolution(op);
  const auto &mask = std::get<Argument::List>(op.argument("output_mask").value);
  return wantedGradients(op, {std::get<bool>(mask[0].value) ? convolution.inputGradient() : Val(),
                              convolution.weightGradient(), convolution.biasGradient()});
}

//===-- Attention -----------------------------------------------------------------------------===//

// The dimensions of the scores, as in the forward rule.
enum : uint8_t { Batch, Head, Member, Key, Query, Summed };

/// The gradients of the keys and values sum over all queries, so a task holds the scores of a whole
/// head. LibTorch works in blocks, which wins once those no longer fit the cache.
constexpr int64_t maxScoresOfHead = 256 * 256;
/// The weights of all heads may be stored, which must not take much more memory than the operands.
constexpr int64_t maxKeysPerFeature = 4, fewKeys = 64;

Results attentionGradients(Op &op) {
  require(op.real("dropout_p") == 0, "it has dropout");
  Val q = op.tensor("query"), k = op.tensor("key"), v = op.tensor("value");
  Val g = op.tensor("grad_out");
  require(q.numel() != 0 && k.numel() != 0, "an operand is empty");
  Expr batches = q.size(0), heads = k.size(1), queries = q.size(2), keys = k.size(2);
  Expr members = op.sizes().asSize(floorDiv(q.size(1), heads)), features = q.size(3);
  require(op.sizes().holds(le(members * queries * keys, maxScoresOfHead)),
          "the scores of one head do not fit the cache");
  require(op.sizes().holds(le(keys, max(features * maxKeysPerFeature, fewKeys))),
          "the scores would take too much memory");

  auto at = Expr::dim;
  Expr queryHead = at(Head) * members + at(Member);
  Exprs sizes = {batches, heads, members, keys, queries};
  bool isCausal = op.flag("is_causal");
  auto skippingMasked = [&](const Val &reduction, unsigned keyDim) {
    return isCausal ? markTriangle(reduction, keyDim, Query) : reduction;
  };
  auto masked = [&](const Val &x) {
    return isCausal ? where(op.emitter.index(sizes, at(Key) - at(Query)) > 0.0, 0, x) : x;
  };
  auto byQuery = [&](const Val &x) { return x.reindex(sizes, {at(Batch), queryHead, at(Query)}); };
  auto pairUp = [&](const Val &ofKeys, const Val &ofQueries) {
    return skippingMasked(contract({ofKeys, {at(Batch), at(Head), at(Key), at(Summed)}},
                                   {ofQueries, {at(Batch), queryHead, at(Query), at(Summed)}},
                                   {batches, heads, members, keys, queries, features}, 1),
                          Key);
  };

  Val mean = reduce(Fold::Sum, widen(g) * widen(op.tensor("out")), {3});
  Val scores = pairUp(k, q);
  DType type = scores.dtype();
  Val scale = op.has("scale") ? op.value("scale", type)
                              : (1 / sqrt(op.emitter.integer(features, DType::F64))).to(type);
  scores = scores * scale;
  if (op.has("attn_mask"))
    scores = scores + op.value("attn_mask", type)
                          .broadcastTo({batches, q.size(1), queries, keys})
                          .reindex(sizes, {at(Batch), queryHead, at(Query), at(Key)});
  Val weights = masked(exp(scores - byQuery(op.value("logsumexp", type))));
  Val slopes = masked(weights * (pairUp(v, g) - byQuery(mean))).to(q.dtype());

  // The features take the place of the keys.
  Val ofQueries =
      skippingMasked(contract({k, {at(Batch), at(Head), at(Summed), at(Key)}},
                              {slopes, {at(Batch), at(Head), at(Member), at(Summed), at(Query)}},
                              {batches, heads, members, features, queries, keys}, 1),
                     Summed)
          .reindex(q.sizes(), {at(0), floorDiv(at(1), members), mod(at(1), members), at(3), at(2)});
  // Its dimensions are the batch, the head, the key and the feature, then the member and the query.
  auto sumOverQueries = [&](const Val &factors, const Val &rows) {
    return contract({factors, {at(0), at(1), at(4), at(2), at(5)}},
                    {rows, {at(0), at(1) * members + at(4), at(5), at(3)}},
                    {batches, heads, keys, features, members, queries}, 2);
  };
  return {ofQueries * scale, sumOverQueries(slopes, q) * scale,
          sumOverQueries(weights.to(g.dtype()), g)};
}

} // namespace

void addProductGradientRules(RuleTable &rules) {
  rules["convolution_backward"] = convolutionGradients;
  rules["_scaled_dot_product_flash_attention_for_cpu_backward"] = attentionGradients;
}

} // namespace llvmjit::importer
