// Descriptions of tensors and of operator arguments, in plain structs. The compiler core and the
// code that knows LibTorch meet through these.
#pragma once

#include "llvmjit/Support/Expr.h"

#include <variant>

namespace llvmjit {

/// The element types that generated code handles. Tensors of any other type are Opaque: only
/// LibTorch looks inside them.
enum class DType : uint8_t { Bool, U8, I8, I16, I32, I64, F16, BF16, F32, F64, Opaque };

constexpr bool isHalf(DType type) { return type == DType::F16 || type == DType::BF16; }
constexpr bool isFloat(DType type) {
  return isHalf(type) || type == DType::F32 || type == DType::F64;
}
/// The type in which PyTorch does arithmetic on `type` (`at::opmath_type`).
constexpr DType mathType(DType type) { return isHalf(type) ? DType::F32 : type; }

/// Where the elements of a tensor lie, counted in elements from the start of its buffer.
struct LLVMJIT_EXPORT Layout {
  Exprs sizes;
  Exprs strides;
  Expr offset = 0;

  /// One more than the position of the last element.
  Expr extent() const;
  auto operator<=>(const Layout &) const = default;
};

/// Dense strides for `sizes`; `order` lists the dimensions from outermost to innermost.
LLVMJIT_EXPORT Exprs denseStrides(std::span<const Expr> sizes, std::span<const unsigned> order);
Exprs contiguousStrides(std::span<const Expr> sizes);

/// A tensor, or a view of one. What `id` counts depends on the holder: the recorder's tensors, the
/// operands of an op, or the slots of a running graph.
struct TensorRef {
  unsigned id;
  std::optional<Layout> view = std::nullopt;
  bool operator==(const TensorRef &) const = default;
};

/// A Python float that is computed at run time: the element of a 0-d float64 tensor.
struct FloatRef {
  unsigned id;
  bool operator==(const FloatRef &) const = default;
};

/// A value that means nothing to the compiler, such as a generator. The host keeps it.
struct ObjectRef {
  unsigned id;
  bool operator==(const ObjectRef &) const = default;
};

/// An argument of an operator or a result of a graph. Enumerations such as dtypes are integers,
/// as in LibTorch's boxed calls.
struct LLVMJIT_EXPORT Argument {
  using List = std::vector<Argument>;
  std::variant<std::monostate, bool, Expr, double, std::string, TensorRef, FloatRef, ObjectRef,
               List>
      value;

  bool isNone() const { return value.index() == 0; }
  template <typename T> const T *getIf() const { return std::get_if<T>(&value); }
  /// Floats are compared by their bits.
  bool operator==(const Argument &other) const;
};

/// Calls `visit` on each argument in `list`, at any depth, that is not itself a list.
template <typename List, typename Visit> void forEachLeaf(List &list, const Visit &visit) {
  for (auto &argument : list) {
    if (auto *inner = std::get_if<Argument::List>(&argument.value))
      forEachLeaf(*inner, visit);
    else
      visit(argument);
  }
}

/// The `id` of a TensorRef or FloatRef, or null.
template <typename A> auto *tensorIdOf(A &argument) {
  auto *tensor = std::get_if<TensorRef>(&argument.value);
  auto *number = std::get_if<FloatRef>(&argument.value);
  return tensor ? &tensor->id : number ? &number->id : nullptr;
}

} // namespace llvmjit
