// Rules for operators that copy elements to places given by sizes alone: joins, pads and shuffles.

#include "Arguments.h"
#include "Families.h"
#include "Formulas.h"

#include <algorithm>

namespace llvmjit::importer {
namespace {

/// The identity map, but for `position` along `dim`.
Exprs mapWith(unsigned rank, unsigned dim, const Expr &position) {
  Exprs map = identityMap(rank);
  map[dim] = position;
  return map;
}

//===-- Joining -------------------------------------------------------------------------------===//

/// Every element of a lazy join tests each piece in turn, so longer ones are stored piece by piece.
constexpr size_t maxLazyPieces = 8;

Val concatenate(const Op &op, std::vector<Val> pieces, unsigned dim) {
  Exprs sizes = pieces[0].sizes();
  Expr length = 0;
  for (const Val &piece : pieces) {
    sizes[dim] = piece.size(dim);
    assumeSizes(op, piece.sizes(), sizes);
    length += piece.size(dim);
  }
  sizes[dim] = length;
  std::erase_if(pieces, [](const Val &piece) { return piece.numel() == 0; });
  if (pieces.size() == 1)
    return pieces[0].to(op.resultType()).copy();

  Val result = op.emitter.undefined(sizes, op.resultType());
  Expr start = 0;
  for (const Val &piece : pieces) {
    Val value = piece.to(op.resultType());
    if (pieces.size() <= maxLazyPieces)
      result = value.reindexOr(sizes, mapWith(value.rank(), dim, Expr::dim(dim) - start), result);
    else
      result = update(result, mapWith(value.rank(), dim, Expr::dim(dim) + start), value);
    start += piece.size(dim);
  }
  return result;
}

Results cat(Op &op) {
  std::vector<Val> pieces = op.tensorList("tensors");
  // `cat_should_skip_tensor`: an empty vector may be joined to tensors of any rank.
  std::erase_if(pieces, [](const Val &piece) { return piece.sizes() == Exprs{0}; });
  if (pieces.empty())
    return op.emitter.undefined({0}, op.resultType());
  return concatenate(op, pieces, op.dim("dim", pieces[0].rank()));
}

Results stack(Op &op) {
  std::vector<Val> pieces = op.tensorList("tensors");
  unsigned dim = op.dim("dim", pieces[0].rank() + 1);
  for (Val &piece : pieces)
    piece = piece.unsqueeze({dim});
  return concatenate(op, pieces, dim);
}

//===-- Padding -------------------------------------------------------------------------------===//

/// One padded dimension. `position` is where the result's element would lie in an endless source.
struct Padding {
  Expr size, before, after, position;
};

/// The result's sizes and the map to the source, given the source position for each padding.
std::pair<Exprs, Exprs> padded(const Op &op, const char *name,
                               Expr (*source)(const Op &, const Padding &)) {
  Exprs sizes = op.tensor("self").sizes(), map = identityMap(sizes.size());
  Exprs amounts = op.integers(name);
  for (size_t pair = 0; pair < amounts.size() / 2; ++pair) {
    unsigned dim = sizes.size() - 1 - pair;
    const Expr &before = amounts[2 * pair], &after = amounts[2 * pair + 1];
    map[dim] = source(op, {sizes[dim], before, after, Expr::dim(dim) - before});
    sizes[dim] += before + after;
  }
  return {sizes, map};
}

Expr cropped(const Op &op, const Padding &pad) {
  assume(op, ge(pad.size + min(pad.before, 0) + min(pad.after, 0), 0));
  return pad.position;
}

Expr reflected(const Op &op, const Padding &pad) {
  assume(op, lt(pad.before, pad.size));
  assume(op, lt(pad.after, pad.size));
  Expr distance = max(pad.position, -pad.position);
  return min(distance, 2 * (pad.size - 1) - distance);
}

Expr replicated(const Op &, const Padding &pad) { return min(max(pad.position, 0), pad.size - 1); }

Results constantPad(Op &op) {
  Val x = op.tensor("self"), fill = op.value("value", x.dtype());
  auto [sizes, map] = padded(op, "pad", cropped);
  return x.numel() == 0 ? fill.broadcastTo(sizes) : x.reindexOr(sizes, map, fill);
}

Rule edgePadRule(Expr (*source)(const Op &, const Padding &)) {
  return [=](Op &op) {
    auto [sizes, map] = padded(op, "padding", source);
    return op.tensor("self").reindex(sizes, map);
  };
}

//===-- Rearranging ---------------------------------------------------------------------------===//

Results flip(Op &op) {
  Val x = op.tensor("self");
  Exprs map = identityMap(x.rank());
  for (unsigned dim : op.dims("dims", x.rank()))
    map[dim] = x.size(dim) - 1 - map[dim];
  return x.reindex(x.sizes(), map);
}

/// Two shifted copies of `x`, so that loads stay contiguous and no size depends on the shift.
Val rollAlong(const Val &x, unsigned dim, const Expr &shift) {
  Expr position = Expr::dim(dim) - mod(shift, x.size(dim));
  Val wrapped = x.reindexOr(x.sizes(), mapWith(x.rank(), dim, position + x.size(dim)),
                            x.emitter().undefined(x.sizes(), x.dtype()));
  return x.reindexOr(x.sizes(), mapWith(x.rank(), dim, position), wrapped);
}

Results roll(Op &op) {
  Val x = op.tensor("self");
  if (x.numel() == 0)
    return x;
  Exprs shifts = op.integers("shifts");
  Dims dims = op.dims("dims", x.rank());
  if (dims.empty())
    return rollAlong(x.reshape({x.numel()}), 0, shifts[0]).reshape(x.sizes());
  for (size_t i = 0; i < dims.size(); ++i)
    x = rollAlong(x, dims[i], shifts[i]);
  return x;
}

Results repeat(Op &op) {
  Val x = op.tensor("self");
  Exprs sizes = op.integers("repeats"), map;
  for (unsigned dim = sizes.size() - x.rank(); const Expr &size : x.sizes()) {
    assume(op, ge(sizes[dim], 0));
    map.push_back(sizes[dim] == 1 || size == 0 ? Expr::dim(dim) : mod(Expr::dim(dim), size));
    sizes[dim++] *= size;
  }
  return x.reindex(sizes, map);
}

Rule triangleRule(bool upper) {
  return [=](Op &op) {
    Val x = op.tensor("self");
    Val diagonal =
        op.emitter.index(Exprs(x.sizes().end() - 2, x.sizes().end()), Expr::dim(1) - Expr::dim(0));
    Val edge = op.emitter.integer(op.integer("diagonal"));
    return where(upper ? diagonal >= edge : diagonal <= edge, x, 0);
  };
}

Results pixelShuffle(Op &op) {
  Val x = op.tensor("self");
  Expr factor = op.fixedInteger("upscale_factor");
  unsigned c = x.rank() - 3, h = c + 1, w = c + 2;
  assume(op, eq(mod(x.size(c), factor * factor), 0));
  Exprs sizes = x.sizes(), map = identityMap(x.rank());
  sizes[c] = floorDiv(sizes[c], factor * factor);
  for (unsigned dim : {h, w}) {
    sizes[dim] *= factor;
    map[c] = map[c] * factor + mod(map[dim], factor);
    map[dim] = floorDiv(map[dim], factor);
  }
  return x.reindex(sizes, map);
}

Results pixelUnshuffle(Op &op) {
  Val x = op.tensor("self");
  require(x.numel() != 0, "`pixel_unshuffle_cpu` keeps the sizes of an empty input");
  Expr factor = op.fixedInteger("downscale_factor");
  unsigned c = x.rank() - 3, h = c + 1, w = c + 2;
  Exprs sizes = x.sizes(), map = identityMap(x.rank());
  sizes[c] *= factor * factor;
  for (unsigned dim : {w, h}) {
    assume(op, eq(mod(sizes[dim], factor), 0));
    sizes[dim] = floorDiv(sizes[dim], factor);
    map[dim] = map[dim] * factor + mod(map[c], factor);
    map[c] = floorDiv(map[c], factor);
  }
  return x.reindex(sizes, map);
}

//===-- Replacing a part ----------------------------------------------------------------------===//

Expr fromFront(const Op &op, const Expr &position, const Expr &size) {
  return op.sizes().holds(lt(position, 0)) ? position + size : position;
}

Val sliceScatter(const Op &op, const Val &x, const Val &source) {
  unsigned dim = op.dim("dim", x.rank());
  Exprs sizes = x.sizes();
  auto bound = [&](const char *name, const Expr &otherwise) {
    // An open end arrives as the greatest integer, on which sums would overflow.
    if (!op.has(name) || op.integer(name) == std::numeric_limits<int64_t>::max())
      return op.has(name) ? sizes[dim] : otherwise;
    return min(max(fromFront(op, op.integer(name), sizes[dim]), 0), sizes[dim]);
  };
  Expr start = bound("start", 0), end = bound("end", sizes[dim]), step = op.integer("step");
  assume(op, gt(step, 0));
  sizes[dim] = ceilDiv(max(end - start, 0), step);
  assumeSizes(op, source.sizes(), sizes);
  return update(x, mapWith(x.rank(), dim, start + Expr::dim(dim) * step), source);
}

Val selectScatter(const Op &op, const Val &x, const Val &slice) {
  unsigned dim = op.dim("dim", x.rank());
  Expr position = fromFront(op, op.integer("index"), x.size(dim));
  assume(op, ge(position, 0));
  assume(op, lt(position, x.size(dim)));
  Val source = slice.unsqueeze({dim});
  Exprs sizes = x.sizes();
  sizes[dim] = 1;
  assumeSizes(op, source.sizes(), sizes);
  return update(x, mapWith(x.rank(), dim, position), source);
}

/// The gradient of a view is that view's scatter into zeros.
void addScatterRules(RuleTable &rules, const std::string &view,
                     Val (*scatter)(const Op &, const Val &, const Val &)) {
  rules[view + "_scatter"] = [=](Op &op) {
    Val x = op.tensor("self");
    return scatter(op, x, op.value("src", x.dtype()));
  };
  rules[view + "_backward"] = [=](Op &op) {
    Val g = op.tensor("grad_output");
    Exprs sizes = op.integers("input_sizes");
    for (Expr &size : sizes)
      size = op.sizes().asSize(size);
    return scatter(op, g.constant(0).broadcastTo(sizes), g);
  };
}

} // namespace

void addDataMovementRules(RuleTable &rules) {
  rules["cat"] = cat;
  rules["stack"] = stack;
  rules["constant_pad_nd"] = constantPad;
  for (std::string suffix : {"1d", "2d", "3d"}) {
    rules["reflection_pad" + suffix] = edgePadRule(reflected);
    rules["replication_pad" + suffix] = edgePadRule(replicated);
  }
  rules["flip"] = flip;
  rules["roll"] = roll;
  rules["repeat"] = repeat;
  rules["tril"] = triangleRule(/*upper=*/false);
  rules["triu"] = triangleRule(/*upper=*/true);
  rules["pixel_shuffle"] = pixelShuffle;
  rules["pixel_unshuffle"] = pixelUnshuffle;
  addScatterRules(rules, "slice", sliceScatter);
  addScatterRules(rules, "select", selectScatter);
}

} // namespace llvmjit::importer
