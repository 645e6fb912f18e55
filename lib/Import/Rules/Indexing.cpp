// Rules for operators that read or write at positions held in tensors.

#include "Arguments.h"
#include "Families.h"
#include "Formulas.h"

#include <algorithm>

namespace llvmjit::importer {
namespace {

/// Elements of a tensor, picked by checked indices and arranged in a tensor of `sizes`.
struct Selection {
  Val read(const Val &source) const { return source.reindex(sizes, map, indices); }

  Val write(const Val &dest, const Val &value, std::optional<Fold> fold = std::nullopt) const {
    DType type = fold ? mathType(dest.dtype()) : dest.dtype();
    return update(dest.to(type), map, value.to(type).broadcastTo(sizes), indices, fold);
  }

  Exprs sizes, map;
  std::vector<Val> indices;
};

bool isMask(const Val &index) { return index.dtype() == DType::Bool || index.dtype() == DType::U8; }

/// Which bad indices go unnoticed when nothing is read or written depends on the operator.
void requireElements(const Exprs &sizes) { require(product(sizes) != 0, "nothing is selected"); }

/// NumPy's advanced indexing, with a null for each dimension that is taken whole. The indices
/// broadcast together. Their dimensions replace those indexed if these are adjacent, and come first
/// otherwise.
Selection selectByIndices(const Val &x, std::vector<Val> indices, bool wrap) {
  require(indices.size() <= x.rank(), "the tensor has no dimensions");
  indices.resize(x.rank());
  Dims indexed;
  Exprs common;
  for (unsigned dim = 0; dim < x.rank(); ++dim) {
    if (!indices[dim])
      continue;
    require(!isMask(indices[dim]), "the number of elements depends on a mask");
    indexed.push_back(dim);
    common = x.emitter().broadcast(common, indices[dim].sizes());
  }
  require(!indexed.empty(), "there are no indices");
  requireElements(common);
  requireElements(x.sizes());
  unsigned before = indexed.back() - indexed.front() + 1 == indexed.size() ? indexed.front() : 0;
  unsigned after = x.rank() - indexed.size() - before;

  Selection selection;
  for (unsigned dim = 0; dim < x.rank(); ++dim) {
    if (dim == before)
      selection.sizes.insert(selection.sizes.end(), common.begin(), common.end());
    if (indices[dim]) {
      selection.map.push_back(Expr::index(selection.indices.size()));
      selection.indices.push_back(
          appendUnitDims(checkIndex(indices[dim], x.size(dim), wrap), after));
    } else {
      selection.map.push_back(Expr::dim(selection.sizes.size()));
      selection.sizes.push_back(x.size(dim));
    }
  }
  return selection;
}

/// The slices of `self` along `dim` that the vector `index` names.
Selection selectSlices(const Op &op, bool wrap) {
  Val x = op.tensor("self"), index = op.tensor("index");
  std::vector<Val> indices(op.dim("dim", x.rank()));
  indices.push_back(index.reshape({index.numel()}));
  return selectByIndices(x, indices, wrap);
}

/// One element of `self` for each of `index`, which gives its position along `dim`.
Selection selectElements(const Op &op) {
  Val x = op.tensor("self"), index = op.tensor("index");
  require(x.rank() && x.rank() == index.rank(), "a tensor has no dimensions");
  requireElements(index.sizes());
  unsigned along = op.dim("dim", x.rank());
  for (unsigned dim = 0; dim < x.rank(); ++dim)
    if (dim != along)
      assume(op, le(index.size(dim), x.size(dim)));
  Exprs map = identityMap(x.rank());
  map[along] = Expr::index(0);
  return {index.sizes(), map, {checkIndex(index, x.size(along), /*wrap=*/false)}};
}

Results embedding(Op &op) {
  Val table = op.tensor("weight");
  return selectByIndices(table, {op.tensor("indices")}, /*wrap=*/false).read(table);
}

Results embeddingGradient(Op &op) {
  require(!op.flag("scale_grad_by_freq"), "it counts the indices");
  Val g = widen(op.tensor("grad_output")), indices = op.value("indices", DType::I64);
  if (Expr padding = op.integer("padding_idx"); padding != -1)
    g = where(appendUnitDims(indices == op.emitter.integer(padding), 1), 0, g);
  Val table =
      g.constant(0).broadcastTo({op.sizes().asSize(op.integer("num_weights")), g.sizes().back()});
  return selectByIndices(table, {indices}, /*wrap=*/false).write(table, g, Fold::Sum);
}

Results take(Op &op) {
  Val x = op.tensor("self"), flat = x.reshape({x.numel()});
  return selectByIndices(flat, {op.tensor("index")}, /*wrap=*/true).read(flat);
}

Results index(Op &op) {
  Val x = op.tensor("self");
  return selectByIndices(x, op.tensorList("indices"), /*wrap=*/true).read(x);
}

/// `x[:, :, mask] = value`, where `mask` starts at `dim`. A single value needs no positions.
Val putByMask(const Op &op, const Val &x, unsigned dim, const Val &mask, const Val &value) {
  require(value.rank() <= 1 && value.numel() == 1, "the number of values depends on a mask");
  require(mask.dtype() == DType::Bool && mask.rank(), "the mask has an unusual form");
  auto covered = x.sizes().begin() + dim;
  assumeSizes(op, mask.sizes(), Exprs(covered, covered + mask.rank()));
  Val changed = value.reshape({});
  if (op.flag("accumulate"))
    changed = (widen(x) + widen(changed)).to(x.dtype());
  return where(appendUnitDims(mask, x.rank() - dim - mask.rank()), changed, x);
}

Results indexPut(Op &op) {
  Val x = op.tensor("self"), values = op.value("values", x.dtype());
  std::vector<Val> indices = op.tensorList("indices");
  auto isGiven = [](const Val &index) { return bool(index); };
  auto first = std::ranges::find_if(indices, isGiven);
  if (std::ranges::count_if(indices, isGiven) == 1 && isMask(*first))
    return putByMask(op, x, first - indices.begin(), *first, values);
  return selectByIndices(x, indices, /*wrap=*/true)
      .write(x, values, op.flag("accumulate") ? std::optional(Fold::Sum) : std::nullopt);
}

Val scatter(const Op &op, std::optional<Fold> fold) {
  Val x = op.tensor("self");
  Selection selection = selectElements(op);
  if (!op.has("src"))
    return selection.write(x, op.value("value", x.dtype()), fold);
  Val source = op.tensor("src");
  require(source.rank() == x.rank(), "the source has no dimensions");
  for (unsigned dim = 0; dim < x.rank(); ++dim)
    assume(op, le(selection.sizes[dim], source.size(dim)));
  return selection.write(x, source.reindex(selection.sizes, identityMap(x.rank())), fold);
}

Results scatterOrCombine(Op &op) {
  if (!op.has("reduce"))
    return scatter(op, std::nullopt);
  return scatter(op, op.text("reduce") == "add" ? Fold::Sum : Fold::Prod);
}

Val writeSlices(const Op &op, const Val &source, std::optional<Fold> fold) {
  Selection selection = selectSlices(op, /*wrap=*/false);
  assumeSizes(op, source.sizes(), selection.sizes);
  return selection.write(op.tensor("self"), source, fold);
}

Results indexAdd(Op &op) {
  Val source = op.tensor("source");
  return writeSlices(op, scaleBy(op, "alpha", source.dtype(), widen(source)), Fold::Sum);
}

Results indexFill(Op &op) {
  Val x = op.tensor("self");
  return selectSlices(op, /*wrap=*/true).write(x, itemValue(op, "value", x.dtype()));
}

} // namespace

void addIndexingRules(RuleTable &rules) {
  rules["embedding"] = embedding;
  rules["embedding_dense_backward"] = embeddingGradient;
  rules["take"] = take;
  rules["index"] = rules["_unsafe_index"] = index;
  rules["index_select"] = [](Op &op) {
    return selectSlices(op, /*wrap=*/false).read(op.tensor("self"));
  };
  rules["gather"] = [](Op &op) { return selectElements(op).read(op.tensor("self")); };

  rules["index_put"] = rules["_index_put_impl"] = indexPut;
  rules["scatter"] = scatterOrCombine;
  rules["scatter_add"] = [](Op &op) { return scatter(op, Fold::Sum); };
  rules["index_add"] = indexAdd;
  rules["index_copy"] = [](Op &op) { return writeSlices(op, op.tensor("source"), std::nullopt); };
  rules["index_fill"] = indexFill;
}

} // namespace llvmjit::importer
