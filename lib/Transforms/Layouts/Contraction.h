// What the planner of contractions works with. Costs are in cycles of one core.
#pragma once

#include "llvmjit/Jit/Target.h"
#include "llvmjit/Transforms/Blocking.h"

#include <array>

namespace llvmjit::layouts {

/// One of the two tensors that are multiplied.
struct Source {
  trace::TensorType type;
  Exprs map;
  /// It may be given other strides.
  bool isFree;
  /// A copy of it is made once, not in each call.
  bool isFrozen;
  /// It is an argument of the graph, and so is unlikely to be in a cache.
  bool isCold;
};

struct Problem {
  /// Of the result's `rank` dimensions, then of the summed ones.
  Exprs sizes;
  unsigned rank;
  std::array<Source, 2> sources;
  /// The dimension that should be innermost in the result, if it goes on to a fixed layout.
  std::optional<unsigned> wantedAxis = std::nullopt;
  /// As in Blocking.
  bool sumsPairs = false;

  double size(unsigned dim) const;
  unsigned elementBytes() const { return trace::byteSize(sources[0].type.getDType()); }
};

/// One way for an operand to lie in memory.
struct Form {
  enum class Kind : uint8_t { Kept, Relaid, Copied };

  Kind kind;
  /// How far a step along each of the problem's dimensions goes, if that is the same everywhere.
  llvm::SmallVector<std::optional<Expr>> steps;
  /// Of the elements that are read.
  double bytes = 0;
  /// What it takes to bring the operand into this form.
  double cycles = 0;
  /// If it is relaid, its new strides.
  Exprs strides = {};
  /// If it is copied, the problem's dimensions that the copy has, outermost first.
  Dims dims = {};

  bool movesAlong(unsigned dim) const { return steps[dim] != Expr(0); }
};

/// `source` as it lies, and, if that differs, with its elements in the order of `order`: under
/// other strides, and in a copy. The last `run` dimensions of `order` are one row of memory.
Form keptForm(const Problem &problem, const Source &source);
llvm::SmallVector<Form, 2> otherForms(const Problem &problem, const Source &source,
                                      const Dims &order, size_t run);

/// Brings the operand of `op` into `form`. A copy is cut into panels along the axis if `inPanels`.
void applyForm(trace::ContractOp op, unsigned operand, const Problem &problem, const Form &form,
               const Blocking &blocking, bool inPanels);

/// Dense strides for `order`, but that rows of its last `run` dimensions start on cache lines, and
/// not all in the same few sets of a cache.
Exprs spreadStrides(const Exprs &sizes, const Dims &order, size_t run, unsigned elementBytes);

struct Plan {
  Problem problem;
  std::array<Form, 2> forms;
  Blocking blocking = {};
  /// The operand that is copied into panels, if one is.
  std::optional<unsigned> inPanels = std::nullopt;
  /// The result's dimensions as they lie in memory, and how many of them are one row.
  Dims resultOrder = {};
  size_t resultRun = 0;
  double cycles = 0;
};

/// The cheapest way to block the problem with vectors along `axis`, given the forms of its
/// operands. Fails if they cannot be read that way.
std::optional<Plan> planBlocks(const Problem &problem, const std::array<Form, 2> &forms,
                               unsigned axis, const Target &target);

/// The cheapest plan of all.
Plan planContraction(const Problem &problem, const Target &target);

} // namespace llvmjit::layouts
