// What stands behind a torch.SymInt, SymFloat or SymBool while a call is being recorded.
//
// It has the value of the recording call and a formula for every other call. Whenever Python or
// LibTorch branches on it, or needs a plain number, the graph gets a guard.
#pragma once

#include "llvmjit/Import/GraphBuilder.h"

#include <pybind11/pybind11.h>

namespace llvmjit {

class SymbolicNumber {
public:
  struct Real {
    /// A double or a FloatRef.
    Argument value;
    double hint;
    /// The integers and tensor elements that it is computed from, with their values now.
    std::vector<std::pair<Argument, double>> origins = {};
    /// Whether the graph computes exactly the bits that Python does.
    bool isExact = true;
  };
  using Value = std::variant<Expr, Condition, Real>;

  SymbolicNumber(std::shared_ptr<GraphBuilder> builder, Value value)
      : builder(std::move(builder)), value(std::move(value)) {}

  /// Defines the Python class, with the methods that torch expects of a SymNode.
  static void bind(pybind11::module_ &module);
  /// The number behind a torch.SymInt, SymFloat or SymBool; null for any other object.
  static const SymbolicNumber *of(pybind11::handle object);

  /// A plain number if it is constant, and otherwise a torch.SymInt, SymFloat or SymBool.
  pybind11::object toPython() const;
  /// The value in the recording call, with no guard.
  pybind11::object hint() const;
  /// The same, with a guard.
  pybind11::object pin() const;
  /// A boolean is pinned.
  Argument toArgument() const;

  /// `method` is the name of a SymNode's, such as "int_floordiv". Nothing if there is no formula.
  std::optional<SymbolicNumber> tryApply(const std::string &method,
                                         const SymbolicNumber *other) const;
  /// Where there is no formula, pins the operands.
  SymbolicNumber apply(const std::string &method, const SymbolicNumber *other) const;

  std::shared_ptr<GraphBuilder> builder;
  Value value;

  /// A constant of the same recording.
  SymbolicNumber wrap(pybind11::handle number) const;

private:
  Real toReal() const;
  std::optional<Value> applyToIntegers(std::string_view method, const Expr &a, const Expr &b) const;
  std::optional<Value> applyToReals(std::string_view method, const Real &a, const Real &b) const;
};

} // namespace llvmjit
