// An operator's arguments, by name.

#include "Rule.h"

#include "TensorTable.h"

#include <cfloat>

namespace llvmjit::importer {
namespace {

const Argument *find(const OpCall &call, llvm::StringRef name) {
  for (const OpCall::Parameter &parameter : call.parameters)
    if (parameter.name == name)
      return &parameter.argument;
  return nullptr;
}

template <typename T> const T &as(const Argument &argument) {
  const T *value = argument.getIf<T>();
  require(value, "an argument is of a kind that the rule does not take");
  return *value;
}

template <typename Convert> auto mapList(const Argument &argument, Convert convert) {
  std::vector<std::decay_t<decltype(convert(argument))>> values;
  for (const Argument &element : as<Argument::List>(argument))
    values.push_back(convert(element));
  return values;
}

/// The finite numbers that `Scalar::to` converts to `type` without an error.
std::pair<double, double> rangeOf(DType type) {
  switch (type) {
  case DType::U8:
    return {0, UINT8_MAX};
  case DType::I8:
    return {INT8_MIN, INT8_MAX};
  case DType::I16:
    return {INT16_MIN, INT16_MAX};
  case DType::I32:
    return {INT32_MIN, INT32_MAX};
  case DType::I64:
    return {-0x1p62, 0x1p62};
  case DType::F16:
    return {-65504, 65504};
  default:
    return {-3.38e38, 3.38e38};
  }
}

} // namespace

const Argument &Op::argument(llvm::StringRef name) const {
  const Argument *found = find(call, name);
  require(found, "the rule does not know this overload");
  return *found;
}

bool Op::has(llvm::StringRef name) const {
  const Argument *found = find(call, name);
  return found && !found->isNone();
}

bool Op::isTensor(llvm::StringRef name) const {
  return has(name) && argument(name).getIf<TensorRef>();
}

std::optional<double> Op::fixedNumber(llvm::StringRef name) const {
  const Argument &number = argument(name);
  if (const auto *real = number.getIf<double>())
    return *real;
  if (const auto *truth = number.getIf<bool>())
    return *truth;
  if (const auto *integer = number.getIf<Expr>(); integer && integer->isConstant())
    return double(integer->constantTerm());
  return std::nullopt;
}

Val Op::tensor(llvm::StringRef name) const {
  return tensors.read(as<TensorRef>(argument(name)).id);
}

// Operands wrap or overflow as a cast does. For any other number eager may raise instead, so one
// that changes between calls is kept within the type's range.
Val Op::value(llvm::StringRef name, DType type) const {
  const Argument &given = argument(name);
  if (given.getIf<TensorRef>())
    return tensor(name).to(type);
  bool isChecked = name != "self" && name != "other" && type != DType::Bool && type != DType::F64;
  auto [least, most] = rangeOf(type);
  if (const auto *integer = given.getIf<Expr>()) {
    if (isChecked && most < 0x1p62 &&
        !(sizes().holds(ge(*integer, int64_t(least))) &&
          sizes().holds(le(*integer, int64_t(most)))))
      sizes().pin(*integer);
    return emitter.integer(*integer, type);
  }
  if (const auto *computed = given.getIf<FloatRef>()) {
    Val number = tensors.read(computed->id);
    if (isChecked) {
      Val fits = (number >= least) & (number <= most);
      check(isFloat(type) ? fits | (number - number != 0.0) : fits);
    }
    return number.to(type);
  }
  std::optional<double> fixed = fixedNumber(name);
  require(fixed.has_value(), "an argument is not a real number");
  return isFloat(type) ? emitter.constant(*fixed, type)
                       : emitter.constant(*fixed, DType::F64).to(type);
}

std::vector<Val> Op::tensorList(llvm::StringRef name) const {
  return mapList(argument(name), [&](const Argument &element) {
    return element.isNone() ? Val() : tensors.read(as<TensorRef>(element).id);
  });
}

const Exprs &Op::strides(llvm::StringRef name) const {
  return tensors[as<TensorRef>(argument(name)).id].layout.strides;
}

Expr Op::integer(llvm::StringRef name) const { return as<Expr>(argument(name)); }

Exprs Op::integers(llvm::StringRef name) const {
  if (const auto *single = argument(name).getIf<Expr>())
    return {*single};
  return mapList(argument(name), as<Expr>);
}

int64_t Op::fixedInteger(llvm::StringRef name) const { return sizes().pin(integer(name)); }

std::vector<int64_t> Op::fixedIntegers(llvm::StringRef name) const {
  std::vector<int64_t> values;
  for (const Expr &value : integers(name))
    values.push_back(sizes().pin(value));
  return values;
}

double Op::real(llvm::StringRef name) const {
  std::optional<double> fixed = fixedNumber(name);
  return fixed ? *fixed : double(fixedInteger(name));
}

std::vector<double> Op::reals(llvm::StringRef name) const {
  return mapList(argument(name), as<double>);
}

bool Op::flag(llvm::StringRef name) const { return as<bool>(argument(name)); }

std::string Op::text(llvm::StringRef name) const { return as<std::string>(argument(name)); }

unsigned Op::dim(llvm::StringRef name, unsigned rank) const {
  return rank ? (fixedInteger(name) + rank) % rank : 0;
}

Dims Op::dims(llvm::StringRef name, unsigned rank) const {
  Dims result;
  if (rank && has(name))
    for (int64_t dim : fixedIntegers(name))
      result.push_back((dim + rank) % rank);
  return result;
}

DType Op::resultType(unsigned index) const {
  require(index < call.results.size(), "the operator has no such result");
  return call.results[index].dtype;
}

void Op::overwrite(llvm::StringRef name, const Val &value) {
  sideWrites.emplace_back(as<TensorRef>(argument(name)).id, value);
}

} // namespace llvmjit::importer
