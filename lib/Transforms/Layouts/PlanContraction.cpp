// Tries each dimension of a contraction as the vector axis, with each form of its operands.

#include "Contraction.h"
#include "llvmjit/Support/Bounds.h"

namespace llvmjit::layouts {
namespace {

class Search {
public:
  Search(const Problem &problem, const Target &target)
      : problem(problem), target(target),
        kept{keptForm(problem, problem.sources[0]), keptForm(problem, problem.sources[1])} {
    for (unsigned dim = 0; dim < problem.sizes.size() - problem.sumsPairs; ++dim)
      if (problem.sizes[dim] != 1)
        (dim < problem.rank ? parallel : summed).push_back(dim);
  }

  void run(std::optional<Plan> &best) const {
    for (unsigned axis : llvm::concat<const unsigned>(parallel, summed)) {
      auto isLater = [&](unsigned dim) { return dim > axis && usersOf(dim) == usersOf(axis); };
      bool isWalked = kept[0].steps[axis] == Expr(1) || kept[1].steps[axis] == Expr(1);
      if (axis < problem.rank && (!usersOf(axis) || (!isWalked && llvm::any_of(parallel, isLater))))
        continue;
      SmallForms first = formsOf(0, axis), second = formsOf(1, axis);
      for (const Form &lhs : first) {
        for (const Form &rhs : second) {
          if (best && lhs.cycles + rhs.cycles >= best->cycles)
            continue;
          std::optional<Plan> plan = planBlocks(problem, {lhs, rhs}, axis, target);
          if (plan && (!best || plan->cycles < best->cycles))
            best = std::move(plan);
        }
      }
    }
  }

private:
  using SmallForms = llvm::SmallVector<Form, 3>;

  unsigned usersOf(unsigned dim) const {
    return unsigned(kept[0].movesAlong(dim)) | unsigned(kept[1].movesAlong(dim)) << 1;
  }

  /// The ideal order has the batches first. For an operand that is loaded as vectors, the axis and
  /// the dimensions like it come last; for the other, the summed ones.
  SmallForms formsOf(unsigned operand, unsigned axis) const {
    const Form &own = kept[operand];
    bool isSummed = axis >= problem.rank, isVector = isSummed || own.movesAlong(axis);
    Dims order, terms, row;
    for (unsigned dim : parallel) {
      bool isLikeAxis = isVector && !isSummed && usersOf(dim) == usersOf(axis) && usersOf(dim) != 3;
      if (own.movesAlong(dim) && dim != axis)
        (isLikeAxis ? row : order).push_back(dim);
    }
    std::ranges::stable_partition(order, [&](unsigned dim) { return usersOf(dim) == 3; });
    llvm::copy_if(summed, std::back_inserter(terms),
                  [&](unsigned dim) { return own.movesAlong(dim) && dim != axis; });
    // A copy is quickest if it keeps their order.
    auto stepOf = [&](unsigned dim) { return estimate(own.steps[dim].value_or(0)); };
    llvm::stable_sort(terms, [&](unsigned a, unsigned b) { return stepOf(a) > stepOf(b); });
    if (isVector) {
      order.append(terms);
      row.push_back(axis);
    } else {
      // Lines are used best if the longest runs along them.
      row = terms;
      llvm::stable_sort(row,
                        [&](unsigned a, unsigned b) { return problem.size(a) < problem.size(b); });
    }
    if (problem.sumsPairs)
      row.push_back(problem.sizes.size() - 1);
    order.append(row);
    SmallForms forms = {own};
    forms.append(otherForms(problem, problem.sources[operand], order, row.size()));
    return forms;
  }

  const Problem &problem;
  const Target &target;
  std::array<Form, 2> kept;
  Dims parallel, summed;
};

/// The problem with the even and odd positions along `dim` as a new last dimension.
Problem splitPairs(Problem problem, unsigned dim) {
  Exprs position = identityMap(problem.sizes.size());
  position[dim] = position[dim] * 2 + Expr::dim(position.size());
  problem.sizes[dim] = floorDiv(problem.sizes[dim], 2);
  problem.sizes.emplace_back(2);
  for (Source &source : problem.sources)
    source.map = trace::compose(source.map, position, problem.sizes);
  problem.sumsPairs = true;
  return problem;
}

} // namespace

// There is always a plan: with both operands copied, any summed dimension can be the axis.
Plan planContraction(const Problem &problem, const Target &target) {
  std::optional<Plan> best;
  Search(problem, target).run(best);
  if (target.hasPairDot && problem.sources[0].type.getDType() == DType::BF16)
    for (unsigned dim = problem.rank; dim < problem.sizes.size(); ++dim)
      if (mod(problem.sizes[dim], 2) == 0 && problem.sizes[dim] != 2)
        Search(splitPairs(problem, dim), target).run(best);
  return std::move(*best);
}

} // namespace llvmjit::layouts
