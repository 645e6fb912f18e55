// The sizes and index map of each view operator. Strides follow from these.
//
// Eager has accepted the arguments at today's sizes. Each comparison that it made on the way is
// repeated here as a guard, so the view stays within its parent at any size that the graph runs at.

#include "Views.h"

#include "Strides.h"

#include <numeric>

namespace llvmjit::importer {
namespace {

using Views = std::vector<View>;

View whole(const Layout &self) { return {self.sizes, identityMap(self.sizes.size())}; }

View narrowed(SizeEnv &env, const Layout &self, unsigned dim, const Expr &start, const Expr &length,
              const Expr &step = 1) {
  View view = whole(self);
  view.sizes[dim] = env.asSize(length);
  view.map[dim] = start + view.map[dim] * step;
  return view;
}

/// The view that has only `dims`, in that order, with every other index at zero.
View picked(const Layout &self, const Dims &dims) {
  View view{{}, Exprs(self.sizes.size())};
  for (unsigned dim : dims) {
    view.map[dim] = Expr::dim(view.sizes.size());
    view.sizes.push_back(self.sizes[dim]);
  }
  return view;
}

Dims dimsExcept(const Layout &self, const Dims &dropped) {
  Dims dims(self.sizes.size());
  std::iota(dims.begin(), dims.end(), 0);
  std::erase_if(dims, [&](unsigned dim) { return llvm::is_contained(dropped, dim); });
  return dims;
}

View selected(const Layout &self, unsigned dim, const Expr &index) {
  View view = picked(self, dimsExcept(self, {dim}));
  view.map[dim] = index;
  return view;
}

Views identity(Op &, const Layout &self) { return {whole(self)}; }

Views reshape(Op &op, const Layout &self) {
  SizeEnv &env = op.sizes();
  Exprs sizes = op.integers("size");
  Expr *inferred = nullptr;
  for (Expr &size : sizes) {
    size = env.asSize(size);
    if (size == -1)
      *(inferred = &size) = 1;
  }
  if (inferred)
    *inferred = env.asSize(floorDiv(product(self.sizes), product(sizes)));
  env.holds(eq(product(self.sizes), product(sizes)));
  Exprs map = reshapeMap(env, self.sizes, sizes, [&](unsigned outer, unsigned inner) {
    env.holds(eq(self.strides[outer], self.strides[inner] * self.sizes[inner]));
  });
  return {{sizes, map}};
}

Views permute(Op &op, const Layout &self) {
  return {picked(self, op.dims("dims", self.sizes.size()))};
}

Views transpose(Op &op, const Layout &self) {
  Dims dims = dimsExcept(self, {});
  if (unsigned rank = dims.size(); rank > 1)
    std::swap(dims[op.has("dim0") ? op.dim("dim0", rank) : 0],
              dims[op.has("dim1") ? op.dim("dim1", rank) : 1]);
  return {picked(self, dims)};
}

Views expand(Op &op, const Layout &self) {
  View view{op.integers("size"), Exprs(self.sizes.size())};
  for (Expr &size : view.sizes)
    size = op.sizes().asSize(size);
  for (size_t dim = 0; dim < self.sizes.size(); ++dim) {
    size_t target = dim + view.sizes.size() - self.sizes.size();
    Expr &size = view.sizes[target];
    if (size != -1 && self.sizes[dim] == 1)
      continue;
    if (size != -1)
      op.sizes().holds(eq(size, self.sizes[dim]));
    size = self.sizes[dim];
    view.map[dim] = Expr::dim(target);
  }
  return {view};
}

Views squeeze(Op &op, const Layout &self) {
  Dims dims = op.has("dim") ? op.dims("dim", self.sizes.size()) : dimsExcept(self, {});
  std::erase_if(dims, [&](unsigned dim) { return self.sizes[dim] != 1; });
  return {picked(self, dimsExcept(self, dims))};
}

Views unsqueeze(Op &op, const Layout &self) {
  unsigned dim = op.dim("dim", self.sizes.size() + 1);
  View view{self.sizes, identityMap(self.sizes.size() + 1)};
  view.sizes.insert(view.sizes.begin() + dim, 1);
  view.map.erase(view.map.begin() + dim);
  return {view};
}

Views select(Op &op, const Layout &self) {
  unsigned dim = op.dim("dim", self.sizes.size());
  Expr index = op.integer("index");
  if (op.sizes().holds(lt(index, 0)))
    index += self.sizes[dim];
  op.sizes().holds(ge(index, 0));
  op.sizes().holds(lt(index, self.sizes[dim]));
  return {selected(self, dim, index)};
}

Views slice(Op &op, const Layout &self) {
  SizeEnv &env = op.sizes();
  unsigned dim = op.dim("dim", self.sizes.size());
  const Expr &size = self.sizes[dim];
  auto clip = [&](llvm::StringRef name, const Expr &least, const Expr &missing) {
    Expr bound = op.has(name) ? op.integer(name) : missing;
    // No tensor is this long, and arithmetic on such a bound would overflow.
    if (std::optional<int64_t> fixed = bound.constant(); fixed && std::abs(*fixed / 2) >> 60)
      return *fixed < 0 ? least : size;
    if (env.holds(lt(bound, 0)))
      bound += size;
    if (env.holds(lt(bound, least)))
      return least;
    return env.holds(gt(bound, size)) ? size : bound;
  };
  Expr start = clip("start", 0, 0), end = clip("end", start, size), step = op.integer("step");
  env.holds(gt(step, 0));
  return {narrowed(env, self, dim, start, ceilDiv(end - start, step), step)};
}

Views split(Op &op, const Layout &self) {
  SizeEnv &env = op.sizes();
  unsigned dim = op.dim("dim", self.sizes.size());
  Exprs lengths;
  if (op.has("split_sizes")) {
    lengths = op.integers("split_sizes");
    env.holds(eq(std::accumulate(lengths.begin(), lengths.end(), Expr(0)), self.sizes[dim]));
  } else {
    Expr length = op.integer("split_size");
    lengths.assign(op.call.results.size(), length);
    lengths.back() = self.sizes[dim] - length * int64_t(lengths.size() - 1);
    env.holds(le(lengths.back(), length));
  }
  Views views;
  Expr start = 0;
  for (const Expr &length : lengths) {
    views.push_back(narrowed(env, self, dim, start, length));
    start += length;
  }
  return views;
}

Views unbind(Op &op, const Layout &self) {
  unsigned dim = op.dim("dim", self.sizes.size());
  Views views;
  for (int64_t index = 0, count = op.sizes().pin(self.sizes[dim]); index < count; ++index)
    views.push_back(selected(self, dim, index));
  return views;
}

Views diagonal(Op &op, const Layout &self) {
  SizeEnv &env = op.sizes();
  unsigned rank = self.sizes.size(), rows = op.dim("dim1", rank), columns = op.dim("dim2", rank);
  int64_t offset = op.fixedInteger("offset");
  int64_t firstRow = std::max<int64_t>(-offset, 0), firstColumn = std::max<int64_t>(offset, 0);
  Expr height = self.sizes[rows] - firstRow, width = self.sizes[columns] - firstColumn;
  View view = picked(self, dimsExcept(self, {rows, columns}));
  view.sizes.push_back(max(env.asSize(env.holds(le(height, width)) ? height : width), 0));
  view.map[rows] = Expr::dim(rank - 2) + firstRow;
  view.map[columns] = Expr::dim(rank - 2) + firstColumn;
  return {view};
}

Views unfold(Op &op, const Layout &self) {
  int64_t window = op.fixedInteger("size"), step = op.fixedInteger("step");
  if (self.sizes.empty())
    return {{{window}, {}}};
  unsigned dim = op.dim("dimension", self.sizes.size());
  op.sizes().holds(ge(self.sizes[dim], window));
  View view = narrowed(op.sizes(), self, dim, Expr::dim(self.sizes.size()),
                       floorDiv(self.sizes[dim] - window, step) + 1, step);
  view.sizes.emplace_back(window);
  return {view};
}

} // namespace

const ViewRule *findViewRule(llvm::StringRef name) {
  static const llvm::StringMap<ViewRule> rules = {
      {"alias", identity},
      {"detach", identity},
      {"view", reshape},
      {"_unsafe_view", reshape},
      {"_reshape_alias", reshape},
      {"permute", permute},
      {"t", transpose},
      {"transpose", transpose},
      {"expand", expand},
      {"squeeze", squeeze},
      {"unsqueeze", unsqueeze},
      {"select", select},
      {"slice", slice},
      {"split", split},
      {"unsafe_split", split},
      {"split_with_sizes", split},
      {"unsafe_split_with_sizes", split},
      {"unbind", unbind},
      {"diagonal", diagonal},
      {"unfold", unfold},
  };
  auto found = rules.find(name);
  return found == rules.end() ? nullptr : &found->second;
}

View stridedView(Op &op, const Layout &base, const Expr &offset) {
  SizeEnv &env = op.sizes();
  Layout layout{op.integers("size"), op.integers("stride"), offset};
  for (Expr &size : layout.sizes)
    size = env.asSize(size);
  bool inside = env.holds(ge(offset, 0)) && env.holds(le(layout.extent(), product(base.sizes))) &&
                llvm::all_of(layout.strides, [&](const Expr &s) { return env.holds(ge(s, 0)); });
  if (!inside || !isDense(env, base))
    throw Uncompilable("as_strided may reach memory outside its tensor");
  if (layout.extent() == 0)
    return {layout.sizes, Exprs(base.sizes.size())};
  Expr address = offset + dot(identityMap(layout.sizes.size()), layout.strides);
  return {layout.sizes, positionAt(env, base, address)};
}

} // namespace llvmjit::importer
