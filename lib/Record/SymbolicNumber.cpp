// Python's arithmetic on symbolic numbers. An operation with no formula pins its operands.

#include "llvmjit/Record/SymbolicNumber.h"

#include <torch/csrc/utils/python_symnode.h>

#include <cmath>

namespace py = pybind11;

namespace llvmjit {
namespace {

using Real = SymbolicNumber::Real;
using Value = SymbolicNumber::Value;

Condition truth(bool holds) { return {holds, Condition::Kind::NonZero}; }

/// Python's integers do not overflow and ours would, so products are kept well within 64 bits.
/// Sizes need no guard: they count elements that exist.
bool staysSmall(SizeEnv &env, const Expr &factor) {
  constexpr int64_t limit = int64_t(1) << 31;
  if (!factor.isConstant() && !factor.uses(Atom::Kind::Int))
    return true;
  return env.holds(lt(factor, limit)) && env.holds(gt(factor, -limit));
}

} // namespace

const SymbolicNumber *SymbolicNumber::of(py::handle object) {
  if (!torch::is_symint(object) && !torch::is_symfloat(object) && !torch::is_symbool(object))
    return nullptr;
  return object.attr("node").cast<const SymbolicNumber *>();
}

py::object SymbolicNumber::hint() const {
  SizeEnv &env = builder->sizes();
  if (const auto *integer = std::get_if<Expr>(&value))
    return py::int_(env.hint(*integer));
  if (const auto *condition = std::get_if<Condition>(&value))
    return py::bool_(Condition{env.hint(condition->expr), condition->kind}.evaluate(nullptr));
  return py::float_(std::get<Real>(value).hint);
}

py::object SymbolicNumber::pin() const {
  SizeEnv &env = builder->sizes();
  if (const auto *integer = std::get_if<Expr>(&value))
    return py::int_(env.pin(*integer));
  if (const auto *condition = std::get_if<Condition>(&value))
    return py::bool_(env.holds(*condition));
  for (const auto &[origin, now] : std::get<Real>(value).origins) {
    if (const auto *element = origin.getIf<FloatRef>())
      builder->pinFloat(*element, now);
    else
      env.pin(*origin.getIf<Expr>());
  }
  return hint();
}

py::object SymbolicNumber::toPython() const {
  if (const auto *integer = std::get_if<Expr>(&value))
    return integer->isConstant() ? hint() : torch::get_symint_class()(*this);
  if (const auto *condition = std::get_if<Condition>(&value))
    return condition->known() ? hint() : torch::get_symbool_class()(*this);
  return std::get<Real>(value).origins.empty() ? hint() : torch::get_symfloat_class()(*this);
}

Argument SymbolicNumber::toArgument() const {
  if (const auto *integer = std::get_if<Expr>(&value))
    return {*integer};
  if (const auto *real = std::get_if<Real>(&value))
    return real->value;
  return {pin().cast<bool>()};
}

SymbolicNumber SymbolicNumber::wrap(py::handle number) const {
  if (py::isinstance<py::bool_>(number))
    return {builder, truth(number.cast<bool>())};
  if (py::isinstance<py::int_>(number))
    return {builder, Expr(number.cast<int64_t>())};
  return {builder, Real{{number.cast<double>()}, number.cast<double>()}};
}

Real SymbolicNumber::toReal() const {
  if (const auto *real = std::get_if<Real>(&value))
    return *real;
  const auto *integer = std::get_if<Expr>(&value);
  if (!integer || integer->isConstant())
    return {{pin().cast<double>()}, hint().cast<double>()};
  Argument origin{*integer};
  double now = hint().cast<double>();
  return {{FloatRef{builder->addNumber(origin, DType::F64)}}, now, {{origin, now}}};
}

std::optional<Value> SymbolicNumber::applyToIntegers(std::string_view method, const Expr &a,
                                                     const Expr &b) const {
  static const std::map<std::string_view, Condition (*)(const Expr &, const Expr &)> comparisons = {
      {"eq", eq}, {"ne", ne}, {"lt", lt}, {"le", le}, {"gt", gt}, {"ge", ge}};
  SizeEnv &env = builder->sizes();
  if (auto found = comparisons.find(method); found != comparisons.end())
    return found->second(a, b);
  if (method == "add" || method == "sub")
    return method == "add" ? a + b : a - b;
  if (method == "mul" && staysSmall(env, a) && staysSmall(env, b))
    return a * b;
  if ((method == "int_floordiv" || method == "floordiv" || method == "mod") && env.holds(ne(b, 0)))
    return method == "mod" ? mod(a, b) : floorDiv(a, b);
  if (method == "sym_min" || method == "sym_max")
    return method == "sym_min" ? min(a, b) : max(a, b);
  if (method == "neg" || method == "abs")
    return method == "neg" ? -a : max(a, -a);
  if (method == "pos" || method == "floor" || method == "ceil" || method == "trunc")
    return a;
  if (method == "pow_by_natural" && b == 2 && staysSmall(env, a))
    return a * a;
  return std::nullopt;
}

std::optional<Value> SymbolicNumber::applyToReals(std::string_view method, const Real &a,
                                                  const Real &b) const {
  Real result{{}, 0, a.origins, a.isExact && b.isExact};
  result.origins.insert(result.origins.end(), b.origins.begin(), b.origins.end());
  if (result.origins.empty())
    return std::nullopt;
  auto compute = [&](std::string_view op, double now, const Argument::List &operands) {
    result.value.value = builder->computeFloat(op, operands);
    result.hint = now;
    return result;
  };
  auto holds = [&](std::string_view predicate, const Real &x, const Real &y, bool outcome) {
    if (!x.origins.empty() || !y.origins.empty())
      builder->guardFloats(predicate, x.value, y.value, outcome);
    return outcome;
  };
  const Real zero{{0.0}, 0};
  double x = a.hint, y = b.hint;
  if (method == "sym_float" || method == "pos")
    return a;
  if (method == "add" || method == "sub" || method == "mul")
    return compute(method,
                   method == "add"   ? x + y
                   : method == "sub" ? x - y
                                     : x * y,
                   {a.value, b.value});
  if (method == "neg" || method == "abs")
    return compute(method, method == "neg" ? -x : std::abs(x), {a.value});
  // Python raises, or goes complex, outside these ranges.
  if (method.ends_with("truediv") && holds("ne", b, zero, y != 0))
    return compute("div", x / y, {a.value, b.value});
  if (method == "sym_sqrt" && holds("ge", a, zero, x >= 0))
    return compute("sqrt", std::sqrt(x), {a.value});
  if ((method == "float_pow" || method == "pow") && holds("gt", a, zero, x > 0)) {
    result.isExact = false;
    Real power = compute("pow", std::pow(x, y), {a.value, b.value});
    if (!holds("lt", power, Real{{HUGE_VAL}, HUGE_VAL}, power.hint < HUGE_VAL))
      return std::nullopt;
    return power;
  }
  if (!result.isExact)
    return std::nullopt;
  const std::map<std::string_view, bool> outcomes = {
      {"eq", x == y}, {"ne", x != y}, {"lt", x < y}, {"le", x <= y}, {"gt", x > y}, {"ge", x >= y}};
  if (auto found = outcomes.find(method); found != outcomes.end())
    return truth(holds(method, a, b, found->second));
  if ((method == "floor" || method == "ceil" || method == "trunc") && std::abs(x) < 0x1p62) {
    double whole = method == "floor" ? std::floor(x) : method == "ceil" ? std::ceil(x) : x;
    return builder->truncateFloat(builder->computeFloat(method, {a.value}), int64_t(whole));
  }
  if (method == "sym_min" || method == "sym_max")
    return (method == "sym_min" ? holds("lt", b, a, y < x) : holds("gt", b, a, y > x)) ? b : a;
  return std::nullopt;
}

std::optional<SymbolicNumber> SymbolicNumber::tryApply(const std::string &method,
                                                       const SymbolicNumber *other) const {
  const SymbolicNumber &second = other ? *other : *this;
  const auto *a = std::get_if<Expr>(&value), *b = std::get_if<Expr>(&second.value);
  std::optional<Value> result;
  if (const auto *condition = std::get_if<Condition>(&value)) {
    if (method == "sym_not")
      result = !*condition;
    else if (method == "sym_and" || method == "sym_or")
      result = pin().cast<bool>() == (method == "sym_and") ? second.value : value;
  } else if (a && b && method != "sym_float" && !method.ends_with("truediv") &&
             method != "sym_sqrt") {
    result = applyToIntegers(method, *a, *b);
  } else {
    result = applyToReals(method, toReal(), other ? other->toReal() : Real{{0.0}, 0});
  }
  return result ? std::optional(SymbolicNumber(builder, *result)) : std::nullopt;
}

SymbolicNumber SymbolicNumber::apply(const std::string &method, const SymbolicNumber *other) const {
  if (std::optional<SymbolicNumber> result = tryApply(method, other))
    return *result;
  // LibTorch's older names for two of Python's operators.
  py::object function = method == "truediv" || method == "floordiv" || method == "pow"
                            ? py::module_::import("operator").attr(method.c_str())
                            : py::module_::import("torch.fx.experimental.sym_node")
                                  .attr("method_to_operator")(method);
  return wrap(other ? function(pin(), other->pin()) : function(pin()));
}

void SymbolicNumber::bind(py::module_ &module) {
  using Self = const SymbolicNumber &;
  py::class_<SymbolicNumber> type(module, "SymbolicNumber");
  auto isConstant = [](Self self) {
    return !std::holds_alternative<Real>(self.value) && !of(self.toPython());
  };
  auto describe = [](Self self) {
    const auto *integer = std::get_if<Expr>(&self.value);
    return integer ? integer->str() : py::str(self.hint()).cast<std::string>();
  };
  type.def("is_int", [](Self self) { return std::holds_alternative<Expr>(self.value); })
      .def("is_bool", [](Self self) { return std::holds_alternative<Condition>(self.value); })
      .def("is_float", [](Self self) { return std::holds_alternative<Real>(self.value); })
      .def("is_nested_int", [](Self) { return false; })
      .def("has_hint", [](Self) { return true; })
      .def_property_readonly("hint", &SymbolicNumber::hint)
      .def("is_constant", isConstant)
      .def("is_symbolic", [=](Self self) { return !isConstant(self); })
      .def("maybe_as_int", [=](Self self) { return isConstant(self) ? self.hint() : py::none(); })
      .def("statically_known_true",
           [](Self self, const py::args &) {
             return std::get<Condition>(self.value).known() == true;
           })
      .def("clone", [](Self self) { return self; })
      .def("sym_ite", [](Self self, Self a, Self b) { return self.pin().cast<bool>() ? a : b; })
      .def(
          "round",
          [](Self self, py::handle digits) {
            return self.wrap(self.pin().attr("__round__")(digits));
          },
          py::arg("ndigits") = py::none())
      .def("sym_sum", [](Self self, const py::iterable &terms) {
        Expr sum;
        for (py::handle term : terms)
          sum += std::get<Expr>(term.cast<Self>().value);
        return SymbolicNumber(self.builder, sum);
      });
  for (const char *name : {"str", "_graph_repr"})
    type.def(name, describe);
  for (const char *name : {"wrap_int", "wrap_float", "wrap_bool"})
    type.def(name, &SymbolicNumber::wrap);
  for (const char *name : {"int_", "bool_", "guard_int", "guard_float", "guard_bool", "expect_true",
                           "guard_or_false", "guard_or_true", "guard_size_oblivious"})
    type.def(name, [](Self self, const py::args &) { return self.pin(); });
  for (std::string name : {"add",        "sub",         "mul",
                           "mod",        "floordiv",    "int_floordiv",
                           "truediv",    "int_truediv", "float_truediv",
                           "pow",        "float_pow",   "pow_by_natural",
                           "lshift",     "rshift",      "bitwise_and",
                           "bitwise_or", "bitwise_xor", "eq",
                           "ne",         "lt",          "le",
                           "gt",         "ge",          "sym_min",
                           "sym_max",    "sym_and",     "sym_or",
                           "sym_not",    "neg",         "pos",
                           "abs",        "floor",       "ceil",
                           "trunc",      "sym_float",   "is_integer",
                           "sym_sqrt",   "sym_sin",     "sym_cos",
                           "sym_tan",    "sym_sinh",    "sym_cosh",
                           "sym_tanh",   "sym_asin",    "sym_acos",
                           "sym_atan",   "sym_log2"})
    type.def(
        name.c_str(),
        [name](Self self, const SymbolicNumber *other) { return self.apply(name, other); },
        py::arg("other") = py::none());
}

} // namespace llvmjit
