// Ways of reading and checking an operator's arguments that more than one family of rules uses.

#include "Arguments.h"

#include "Formulas.h"

#include <algorithm>

namespace llvmjit::importer {

void assume(const Op &op, const Condition &condition) {
  require(op.sizes().holds(condition), "the sizes or integer arguments are unusual");
}

void assumeSizes(const Op &op, const Exprs &actual, const Exprs &expected) {
  require(actual.size() == expected.size(), "the ranks differ");
  for (size_t dim = 0; dim < actual.size(); ++dim)
    assume(op, eq(actual[dim], expected[dim]));
}

void checkNumber(const Op &op, llvm::StringRef name, const Val &condition) {
  if (!op.fixedNumber(name))
    check(condition);
}

DType promotedType(const Op &op, std::initializer_list<llvm::StringRef> operands) {
  DType type = op.resultType();
  if (std::ranges::any_of(op.call.parameters, &OpCall::Parameter::isWritten))
    for (llvm::StringRef name : operands)
      require(!op.has(name) || !op.isTensor(name) || op.tensor(name).dtype() == type,
              "the tensor written has another type than the operands");
  return type;
}

DType floatType(const Op &op, DType type) { return isFloat(type) ? type : op.resultType(); }

Val itemValue(const Op &op, llvm::StringRef name, DType type) {
  if (op.isTensor(name) && op.tensor(name).dtype() != type) {
    require(isFloat(type), "the value has another type than the integer tensor");
    Val magnitude = abs(op.value(name, DType::F64));
    check(~(magnitude > largestFloat(type)) | (magnitude == infinity));
  }
  return op.value(name, type);
}

Val scaleBy(const Op &op, llvm::StringRef name, DType type, const Val &x) {
  return !op.has(name) || op.fixedNumber(name) == 1.0 ? x : x * op.operand(name, type);
}

Results wantedGradients(const Op &op, const std::vector<Val> &gradients) {
  Results wanted;
  for (auto [gradient, flag] :
       llvm::zip(gradients, std::get<Argument::List>(op.argument("output_mask").value)))
    if (std::get<bool>(flag.value))
      wanted.push_back(gradient);
  return wanted;
}

} // namespace llvmjit::importer
