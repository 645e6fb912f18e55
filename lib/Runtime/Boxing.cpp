// Between the compiler's plain descriptions and LibTorch's values.

#include "llvmjit/Runtime/Boxing.h"

#include <ATen/ScalarOps.h>

namespace llvmjit {

/// In the order of DType.
static constexpr c10::ScalarType scalarTypes[] = {
    c10::kBool, c10::kByte, c10::kChar,     c10::kShort, c10::kInt,
    c10::kLong, c10::kHalf, c10::kBFloat16, c10::kFloat, c10::kDouble};

c10::ScalarType toScalarType(DType type) { return scalarTypes[static_cast<size_t>(type)]; }

DType toDType(c10::ScalarType type) {
  return static_cast<DType>(std::ranges::find(scalarTypes, type) - scalarTypes);
}

c10::IValue box(const Argument &argument, const c10::TypePtr &type, Resolver resolve) {
  if (argument.isNone())
    return type->kind() == c10::TypeKind::TensorType ? at::Tensor() : c10::IValue();
  if (const auto *optional = type->castRaw<c10::OptionalType>())
    return box(argument, optional->getElementType(), resolve);
  if (const auto *elements = argument.getIf<Argument::List>()) {
    const auto *listType = type->castRaw<c10::ListType>();
    c10::impl::GenericList list(listType ? listType->getElementType() : c10::AnyType::get());
    for (const Argument &element : *elements)
      list.push_back(box(element, list.elementType(), resolve));
    return list;
  }
  if (const auto *text = argument.getIf<std::string>())
    return type->kind() == c10::TypeKind::DeviceObjType ? c10::IValue(c10::Device(*text)) : *text;

  const auto *truth = argument.getIf<bool>();
  const auto *real = argument.getIf<double>();
  c10::IValue value = truth ? *truth : real ? c10::IValue(*real) : resolve(argument);
  if (type->kind() == c10::TypeKind::FloatType && value.isInt())
    return double(value.toInt());
  // A number in a tensor's place takes part in type promotion as a number.
  if (type->kind() == c10::TypeKind::TensorType && !value.isTensor())
    return at::native::wrapped_scalar_tensor(value.toScalar());
  return value;
}

c10::OperatorHandle findOperator(const std::string &name) {
  size_t dot = std::min(name.find('.'), name.size());
  std::string overload = name.substr(std::min(dot + 1, name.size()));
  return c10::Dispatcher::singleton().findSchemaOrThrow(name.substr(0, dot).c_str(),
                                                        overload.c_str());
}

void forEachTensor(c10::ArrayRef<c10::IValue> results, c10::function_ref<void(at::Tensor)> visit) {
  for (const c10::IValue &result : results) {
    if (result.isList())
      forEachTensor(result.toListRef(), visit);
    else if (result.isTensor() && result.toTensor().defined())
      visit(result.toTensor());
  }
}

} // namespace llvmjit
