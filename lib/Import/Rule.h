// What a rule sees of an ATen operator, and the table of rules.
//
// A rule is keyed by the operator's name alone and reads arguments by their names in the schema,
// so one rule serves `add.Tensor`, `add.Scalar`, `add_` and `add.out`. It returns the functional
// results. The builder converts them to eager's dtypes, gives them eager's strides and performs
// the writes of in-place and `out=` forms. The real operator has already succeeded on these
// arguments, so a rule checks only what can change between calls: tensor values (`check`) and
// symbolic integers (`op.sizes().holds`).
#pragma once

#include "Emitter.h"
#include "llvmjit/Import/GraphBuilder.h"

#include "llvm/ADT/StringMap.h"

namespace llvmjit::importer {

class TensorTable;

/// Every accessor throws Declined if the argument is missing or of another kind.
class Op {
public:
  Op(const OpCall &call, TensorTable &tensors, Emitter &emitter)
      : call(call), emitter(emitter), tensors(tensors) {}

  SizeEnv &sizes() const { return emitter.sizes; }

  /// Whether this overload has the parameter and it is not None.
  bool has(llvm::StringRef name) const;
  bool isTensor(llvm::StringRef name) const;
  /// The argument's value, if it is a Python number that is the same in every call.
  std::optional<double> fixedNumber(llvm::StringRef name) const;

  Val tensor(llvm::StringRef name) const;
  /// A tensor or a number, converted to `type`.
  Val value(llvm::StringRef name, DType type) const;
  /// Converted to `type` and then to its math type, as eager's kernels read their operands.
  Val operand(llvm::StringRef name, DType type) const {
    return value(name, type).to(mathType(type));
  }
  /// A None in the list is a null Val.
  std::vector<Val> tensorList(llvm::StringRef name) const;
  /// The strides that a tensor argument has in eager.
  const Exprs &strides(llvm::StringRef name) const;

  Expr integer(llvm::StringRef name) const;
  Exprs integers(llvm::StringRef name) const;
  /// The fixed forms pin a symbolic argument to its present value.
  int64_t fixedInteger(llvm::StringRef name) const;
  std::vector<int64_t> fixedIntegers(llvm::StringRef name) const;
  double real(llvm::StringRef name) const;
  std::vector<double> reals(llvm::StringRef name) const;
  bool flag(llvm::StringRef name) const;
  std::string text(llvm::StringRef name) const;

  /// A dimension argument, counted from the front of a tensor of `rank`. Rank 0 gives 0.
  unsigned dim(llvm::StringRef name, unsigned rank) const;
  /// One dimension or a list of them, in the order given. Missing, None or rank 0 gives none.
  Dims dims(llvm::StringRef name, unsigned rank) const;

  /// The dtype of a real result. For an in-place or `out=` form, that of the tensor written.
  DType resultType(unsigned index = 0) const;

  /// For an operator that changes an argument although its schema does not say so.
  void overwrite(llvm::StringRef name, const Val &value);

  const OpCall &call;
  Emitter &emitter;

  /// The writes that `overwrite` asked for, to be made once the rule has succeeded.
  std::vector<std::pair<unsigned, Val>> sideWrites;
  const Argument &argument(llvm::StringRef name) const;

private:
  TensorTable &tensors;
};

/// One value for each tensor that the operator returned.
struct Results : std::vector<Val> {
  using std::vector<Val>::vector;
  Results(const Val &value) : std::vector<Val>{value} {}
};

using Rule = std::function<Results(Op &)>;

/// Rules by operator name, without the `aten::`. A composite operator with a rule is shown to that
/// rule whole; without one it is decomposed by LibTorch first.
using RuleTable = llvm::StringMap<Rule>;

/// Adds every family's rules. Ops with the SameAsAten trait need none; one given here comes first.
void addRules(RuleTable &rules);

} // namespace llvmjit::importer
