// Python's operators. Each goes to the graph, to a symbolic number, to CPython if all its operands
// are data, or else to the operands' special methods.

#include "Tracer.h"

namespace llvmjit::capture {
namespace {

bool isBuiltinSequence(py::handle object) {
  return PyTuple_Check(object.ptr()) || PyList_Check(object.ptr());
}

/// Whether the object's type takes `method` from a type written in C.
bool inherits(Tracer &tracer, py::handle object, py::handle method) {
  Object found = tracer.heap.typeAttr(Py_TYPE(object.ptr()), method);
  return !found || isExactly(found, PyWrapperDescr_Type) || isExactly(found, PyMethodDescr_Type);
}

bool isTensorOperation(const Call &call) {
  return std::ranges::any_of(call.args, isTensor) &&
         std::ranges::all_of(call.args, [](const Object &operand) {
           return isTensor(operand) || isNumber(operand) || PyComplex_CheckExact(operand.ptr());
         });
}

/// The cases that need no special method.
std::optional<Outcome> computeDirectly(Tracer &tracer, const Call &call,
                                       const std::string &symbolic) {
  if (isTensorOperation(call))
    return tracer.callTorch(call);
  if (std::optional<Object> number = tracer.computeNumber(symbolic, call))
    return *number;
  if (!std::ranges::all_of(call.args, isAtom))
    return std::nullopt;
  if (symbolic == "add" && std::ranges::all_of(call.args, [](const Object &operand) {
        return PyUnicode_Check(operand.ptr());
      }))
    return tracer.callFormatter({borrow(OPERATOR("add")), call.args});
  // A changing number is not None, nor a string, whatever its value.
  if ((symbolic == "eq" || symbolic == "ne") && call.args[0].is_none() != call.args[1].is_none())
    return call.perform();
  return symbolic == "mod" ? tracer.callFormatter(call) : tracer.callPure(call);
}

Handler unary(const char *name) {
  py::handle method = PyUnicode_InternFromString(("__" + std::string(name) + "__").c_str());
  return [=](Tracer &tracer, Call &call) -> Outcome {
    if (call.args.size() != 1)
      tracer.refuse(call);
    std::optional<Outcome> outcome = computeDirectly(tracer, call, name);
    if (!outcome)
      outcome = tracer.callSpecial(method, call.args);
    return outcome ? std::move(*outcome) : call.perform();
  };
}

Handler binary(const std::string &name, const char *symbol, bool inPlace) {
  auto intern = [&](const char *prefix) -> py::handle {
    return PyUnicode_InternFromString(("__" + (prefix + name) + "__").c_str());
  };
  py::handle direct = intern(""), reflected = intern("r"), updating = intern("i");
  py::handle text = PyUnicode_InternFromString(symbol);
  return [=](Tracer &tracer, Call &call) -> Outcome {
    if (call.args.size() != 2)
      tracer.refuse(call);
    if (std::optional<Outcome> outcome = computeDirectly(tracer, call, name))
      return std::move(*outcome);
    py::handle a = call.args[0], b = call.args[1];
    // A sequence's `+` and `*` come last, and raise rather than return NotImplemented.
    if (isBuiltinSequence(a) && !isTensor(b) && inherits(tracer, a, direct) &&
        inherits(tracer, a, updating) && inherits(tracer, b, reflected)) {
      if (name == "add" && PyTuple_Check(a.ptr()) && PyTuple_Check(b.ptr()))
        return tracer.callNow(call);
      std::optional<Outcome> outcome =
          tracer.callSpecial(inPlace && PyList_Check(a.ptr()) ? updating : direct, call.args);
      if (outcome)
        return std::move(*outcome);
    }
    return tracer.inlined(PROTOCOL("binary"), a, b, direct, reflected, inPlace ? updating : Py_None,
                          text);
  };
}

Handler comparison(const std::string &name, const std::string &swapped, const char *symbol) {
  py::handle direct = PyUnicode_InternFromString(("__" + name + "__").c_str());
  py::handle reflected = PyUnicode_InternFromString(("__" + swapped + "__").c_str());
  py::handle text = PyUnicode_InternFromString(symbol);
  return [=](Tracer &tracer, Call &call) -> Outcome {
    if (call.args.size() != 2)
      tracer.refuse(call);
    if (std::optional<Outcome> outcome = computeDirectly(tracer, call, name))
      return std::move(*outcome);
    return tracer.inlined(PROTOCOL("compare"), call.args[0], call.args[1], direct, reflected, text);
  };
}

Outcome truth(Tracer &tracer, Call &call) {
  if (call.args.size() != 1)
    return tracer.callPure(call);
  py::handle object = call.args[0];
  if (tracer.heap.isSymbolic(object) && isNumber(object))
    return *tracer.computeNumber("ne", {borrow(OPERATOR("ne")), {borrow(object), py::int_(0)}});
  if (isAtom(object))
    return tracer.heap.isSymbolic(object) ? tracer.callPure(call) : call.perform();
  if (isPlainTensor(object))
    tracer.readTensor(call, asObject(&PyBool_Type), reasons::tensorBranch);
  PyTypeObject *type = Py_TYPE(object.ptr());
  if (tracer.heap.typeAttr(type, NAME("__bool__")))
    return tracer.inlined(PROTOCOL("truth_by_bool"), object);
  if (!tracer.heap.typeAttr(type, NAME("__len__")))
    return borrow(Py_True);
  if ((PyList_Check(object.ptr()) || PyDict_Check(object.ptr())) &&
      inherits(tracer, object, NAME("__len__")))
    return Object(py::bool_(!tracer.heap.isEmpty(object)));
  return tracer.inlined(PROTOCOL("truth_by_length"), object);
}

/// An operator that is one special method of its first operand.
Handler subscript(py::handle method, size_t count) {
  return [=](Tracer &tracer, Call &call) -> Outcome {
    if (call.args.size() != count)
      tracer.refuse(call);
    if (isTensor(call.args[0]))
      return tracer.callTorch(call);
    if (std::optional<Outcome> outcome = tracer.callSpecial(method, call.args))
      return std::move(*outcome);
    return PyType_Check(call.args[0].ptr()) ? tracer.forward(PROTOCOL("subscript_class"), call)
                                            : tracer.callNow(call);
  };
}

} // namespace

void addOperatorHandlers(Handlers &handlers) {
  py::module_ operators = py::module_::import("operator");
  auto set = [&](const std::string &name, Handler handler) {
    handlers[Object(operators.attr(("__" + name + "__").c_str())).ptr()] = std::move(handler);
  };
  for (const char *name : {"neg", "pos", "invert", "abs"})
    set(name, unary(name));
  handlers[BUILTIN("abs").ptr()] = unary("abs");
  const char *const binaries[][2] = {
      {"add", "+"},     {"sub", "-"},       {"mul", "*"},   {"mod", "%"}, {"truediv", "/"},
      {"pow", "**"},    {"floordiv", "//"}, {"and", "&"},   {"or", "|"},  {"xor", "^"},
      {"lshift", "<<"}, {"rshift", ">>"},   {"matmul", "@"}};
  for (const auto &[name, symbol] : binaries) {
    set(name, binary(name, symbol, false));
    set("i" + std::string(name), binary(name, symbol, true));
  }
  const char *const comparisons[][3] = {{"lt", "gt", "<"},  {"le", "ge", "<="}, {"eq", "eq", "=="},
                                        {"ne", "ne", "!="}, {"gt", "lt", ">"},  {"ge", "le", ">="}};
  for (const auto &[name, swapped, symbol] : comparisons)
    set(name, comparison(name, swapped, symbol));

  set("getitem", subscript(NAME("__getitem__"), 2));
  set("setitem", subscript(NAME("__setitem__"), 3));
  set("delitem", subscript(NAME("__delitem__"), 2));
  set("contains", [](Tracer &tracer, Call &call) {
    if (call.args.size() == 2 && inherits(tracer, call.args[0], NAME("__contains__")))
      if (std::optional<Outcome> outcome = tracer.callSpecial(NAME("__contains__"), call.args))
        return std::move(*outcome);
    return tracer.forward(PROTOCOL("contains"), call);
  });
  set("not", [](Tracer &tracer, Call &call) -> Outcome {
    if (call.args.size() == 1 && PyBool_Check(call.args[0].ptr()))
      return call.perform();
    return tracer.forward(PROTOCOL("negate"), call);
  });
  set("call", [](Tracer &tracer, Call &call) { return tracer.forward(PROTOCOL("call"), call); });
  handlers[OPERATOR("truth").ptr()] = handlers[asObject(&PyBool_Type).ptr()] = truth;
  for (bool wanted : {true, false})
    handlers[(wanted ? OPERATOR("is_") : OPERATOR("is_not")).ptr()] = [=](Tracer &tracer,
                                                                          Call &call) -> Outcome {
      if (call.args.size() != 2)
        tracer.refuse(call);
      py::handle a = call.args[0], b = call.args[1];
      // A stand-in is a copy, but small integers and interned strings are compared by identity.
      if (Py_TYPE(a.ptr()) == Py_TYPE(b.ptr()) && !a.is(b) &&
          (tracer.heap.isSymbolic(a) || tracer.heap.isSymbolic(b)))
        return tracer.call({borrow(wanted ? OPERATOR("eq") : OPERATOR("ne")), call.args});
      return Object(py::bool_(tracer.heap.areSame(a, b) == wanted));
    };
}

} // namespace llvmjit::capture
