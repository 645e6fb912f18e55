// The rule for fused attention: two contractions with a softmax between them.
//
// They share their loops over heads and queries, so fusion makes them one kernel that holds the
// scores of one tile of queries. With the queries last, and so across the vector
// lanes, the softmax needs no shuffles and the keys and values are read where they lie.

#include "Arguments.h"
#include "Families.h"
#include "Formulas.h"

namespace llvmjit::importer {
namespace {

// The dimensions of the scores. The query heads that share one key head are its members.
enum : uint8_t { Batch, Head, Member, BeforeLast, Last, Summed };

/// As `cpu_flash_attention`, a query that may see no key gives zeros.
Results flashAttention(Op &op) {
  require(op.real("dropout_p") == 0, "it has dropout");
  Val q = op.tensor("query"), k = op.tensor("key"), v = op.tensor("value");
  require(q.numel() != 0 && k.numel() != 0, "an operand is empty");
  Expr batches = q.size(0), heads = k.size(1), queries = q.size(2), keys = k.size(2);
  Expr members = op.sizes().asSize(floorDiv(q.size(1), heads)), features = q.size(3);
  assumeSizes(op, k.sizes(), {batches, heads, keys, features});
  assumeSizes(op, v.sizes(), k.sizes());
  assume(op, eq(q.size(1), heads * members));

  // A mask with an element for each query and key lies with the keys last.
  bool hasMatrixMask = op.has("attn_mask") && op.tensor("attn_mask").rank() >= 2 &&
                       op.tensor("attn_mask").sizes().rbegin()[1] != 1;
  unsigned key = hasMatrixMask ? Last : BeforeLast, query = hasMatrixMask ? BeforeLast : Last;
  auto at = Expr::dim;
  Expr queryHead = at(Head) * members + at(Member);
  auto sizesWith = [&](const Expr &forKey, const Expr &summed) {
    Exprs sizes = {batches, heads, members, queries, queries, summed};
    sizes[key] = forKey;
    return sizes;
  };
  bool isCausal = op.flag("is_causal");
  auto skippingMasked = [&](const Val &reduction, unsigned column) {
    return isCausal ? markTriangle(reduction, column, query) : reduction;
  };

  Val scores =
      contract({k, {at(Batch), at(Head), at(key), at(Summed)}},
               {q, {at(Batch), queryHead, at(query), at(Summed)}}, sizesWith(keys, features), 1);
  DType type = scores.dtype();
  Val scale = op.has("scale") ? op.value("scale", type)
                              : (1 / sqrt(op.emitter.integer(features, DType::F64))).to(type);
  scores = skippingMasked(scores, key) * scale;
  if (isCausal)
    scores = where(op.emitter.index(scores.sizes(), at(key) - at(query)) > 0.0, -infinity, scores);
  if (op.has("attn_mask"))
    scores = scores + op.value("attn_mask", type)
                          .broadcastTo({batches, q.size(1), queries, keys})
                          .reindex(scores.sizes(), {at(Batch), queryHead, at(query), at(key)});

  auto overKeys = [&](Fold fold, const Val &x) {
    return skippingMasked(reduce(fold, x, {key}), key).unsqueeze({key});
  };
  Val peak = overKeys(Fold::NanMax, scores);
  peak = where(peak == -infinity, 0, peak);
  Val weights = exp(scores - peak);
  Val total = overKeys(Fold::Sum, weights);
  total = where(total == 0, 1, total);

  // The features of the values take the place of the keys.
  Exprs inWeights = identityMap(Summed);
  inWeights[key] = at(Summed);
  Val mixed = contract({v, {at(Batch), at(Head), at(Summed), at(key)}},
                       {weights.to(v.dtype()), inWeights}, sizesWith(features, keys), 1);
  mixed = skippingMasked(mixed, Summed) * (1 / total);
  auto fromResult = [&](const Expr &feature) {
    Exprs map = {at(0), floorDiv(at(1), members), mod(at(1), members), at(2), at(2)};
    map[key] = feature;
    return map;
  };
  return {mixed.reindex(q.sizes(), fromResult(at(3))),
          (peak + log(total)).reindex({batches, q.size(1), queries}, fromResult(0))};
}

} // namespace

void addAttentionRules(RuleTable &rules) {
  rules["_scaled_dot_product_flash_attention_for_cpu"] = flashAttention;
}

} // namespace llvmjit::importer
