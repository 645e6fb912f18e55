// The methods of types written in C, by what each does with its arguments.

#include "Tracer.h"

namespace llvmjit::capture {
namespace {

template <typename... Names> bool isOneOf(std::string_view name, Names... names) {
  return ((name == names) || ...);
}

Object none() { return py::none(); }

class Method {
public:
  Method(Tracer &tracer, Call &call)
      : tracer(tracer), heap(tracer.heap), call(call), args(call.args), self(args[0]),
        owner(PyDescr_TYPE(call.callee.ptr())), name(textOf(PyDescr_NAME(call.callee.ptr()))) {}

  Outcome run() {
    if (std::optional<Outcome> outcome = ofAnyObject())
      return std::move(*outcome);
    if (isTensor(self))
      return standIn() ? viaProtocol() : tracer.callTorch(call);
    if (isExactly(call.callee, PyClassMethodDescr_Type))
      return name == "__class_getitem__" ? tracer.callNow(call) : viaProtocol();
    if (owner == &PyContextVar_Type || std::string_view(owner->tp_name).starts_with("torch._C"))
      if (std::optional<Outcome> outcome = tracer.callTorchState(call))
        return std::move(*outcome);
    if (owner == &PyDictProxy_Type && name != "__repr__")
      return tracer.forward(PROTOCOL("call_method"),
                            withSelf(heap.field(self, sizeof(PyObject), "mapping")),
                            PyDescr_NAME(call.callee.ptr()));
    if (std::optional<Outcome> outcome = PyDict_Check(self.ptr())   ? ofDict()
                                         : PyList_Check(self.ptr()) ? ofList()
                                                                    : std::nullopt)
      return std::move(*outcome);
    if (std::optional<Outcome> outcome = ofContainer())
      return std::move(*outcome);
    if (standIn() && tracer.classify(tupleOf(args)) != Data::Constant)
      return viaProtocol();
    if (name == "join")
      if (std::optional<Outcome> again = listArgument(1))
        return std::move(*again);
    if (name == "__reduce__" && py::isinstance(self, PROTOCOL("GETTER_TYPES"))) {
      heap.pin(self);
      Object parts = tracer.callNow(call);
      tracer.requireData(parts);
      return parts;
    }
    if (isOneOf(name, "__repr__", "__str__", "format", "__mod__"))
      return tracer.callFormatter(call);
    if (tracer.classify(self) == Data::Other)
      tracer.refuse(call);
    // A method of a number or a string turns any other type down without looking at it.
    if (isExactly(call.callee, PyWrapperDescr_Type) && args.size() == 2 && isAtom(self) &&
        !isAtom(args[1]) && !PyBytes_Check(self.ptr()) &&
        (isNumber(self) || !isOneOf(name, "__getitem__", "__contains__", "__mul__", "__rmul__")) &&
        !isInstance(args[1], PyLong_Type) && !isInstance(args[1], PyFloat_Type) &&
        !isInstance(args[1], PyUnicode_Type))
      return name == "__add__" && !isNumber(self) ? borrow(Py_NotImplemented)
                                                  : tracer.callNow(call);
    return tracer.callPure(call);
  }

private:
  Call withSelf(Object receiver) const {
    Call changed = call;
    changed.args[0] = std::move(receiver);
    return changed;
  }

  Object standIn() const { return lookUp(PROTOCOL("METHODS"), call.callee); }
  Outcome viaProtocol() {
    Object protocol = standIn();
    if (!protocol)
      tracer.refuse(call);
    return tracer.forward(protocol, call);
  }

  /// Whether argument `number` can be iterated over in C. If not, the call is made again with a
  /// list.
  std::optional<Outcome> listArgument(size_t number) {
    if (number >= args.size() ||
        (tracer.isInert(args[number]) && !PyIter_Check(args[number].ptr())))
      return std::nullopt;
    return tracer.inlined(PROTOCOL("with_list"), call.callee, py::int_(number), tupleOf(args),
                          call.kwargs ? call.kwargs : py::dict());
  }

  /// Whether `object.__class__` may be something other than its type, as for a proxy or a mock.
  bool mayClaimClass(py::handle object) {
    PyTypeObject *type = Py_TYPE(object.ptr());
    return !isExactly(heap.typeAttr(type, NAME("__class__")), PyGetSetDescr_Type) ||
           !isExactly(heap.typeAttr(type, NAME("__getattribute__")), PyWrapperDescr_Type) ||
           PyWeakref_CheckProxy(object.ptr());
  }

  std::optional<Outcome> ofAnyObject() {
    size_t count = args.size();
    if (isOneOf(name, "__getattribute__", "__setattr__", "__delattr__")) {
      if (count != (name == "__setattr__" ? 3 : 2) || !PyUnicode_CheckExact(args[1].ptr()))
        tracer.refuse(call);
      tracer.requireKey(args[1]);
      if (name != "__getattribute__")
        return tracer.setWith(owner, self, args[1], count == 3 ? args[2] : Object());
      std::optional<Outcome> found = tracer.getWith(owner, self, args[1]);
      return found ? std::move(*found) : call.perform();
    }
    if (name == "__get__" && count > 1 && !(args[1].is_none() && count == 2)) {
      PyTypeObject *type =
          count > 2 && PyType_Check(args[2].ptr()) ? asType(args[2]) : Py_TYPE(args[1].ptr());
      std::optional<Outcome> bound =
          Py_TYPE(self.ptr()) != owner
              ? tracer.forward(PROTOCOL("get_property"), call)
              : tracer.bind(self, args[1].is_none() ? Object() : args[1], type);
      return bound ? std::move(*bound) : call.perform();
    }
    if (owner == &PyType_Type) {
      if (name == "__call__")
        return tracer.construct(call);
      if (name == "__instancecheck__" && count == 2 && mayClaimClass(args[1]))
        return tracer.inlined(PROTOCOL("check_claimed_class"), self, args[1]);
      // The lookup of `__class__` above guards the order of the instance's bases.
      if (name == "__subclasscheck__" && count == 2 && PyType_Check(args[1].ptr()))
        heap.typeAttr(asType(args[1]), NAME("__class__"));
      if (name == "__instancecheck__" && count == 2)
        return Object(py::bool_(PyObject_TypeCheck(args[1].ptr(), asType(self))));
      if (name == "__subclasscheck__")
        return tracer.callNow(call);
    }
    // A metaclass written in C, such as pybind11's, may do anything when it makes an instance.
    if (PyType_Check(self.ptr()) && name == "__call__") {
      Call making{borrow(self), {args.begin() + 1, args.end()}, call.kwargs};
      if (std::optional<Outcome> outcome = tracer.callTorchState(making))
        return outcome;
      tracer.refuse(making);
    }
    if (name == "__subclasses__")
      tracer.refuse(call);
    if (owner == &PyBaseObject_Type && !isAtom(self)) {
      if (isOneOf(name, "__init__", "__lt__", "__le__", "__gt__", "__ge__"))
        return tracer.callNow(call);
      if (standIn())
        return viaProtocol();
    }
    if (PyExceptionInstance_Check(self.ptr()) && !heap.sourceOf(self)) {
      if (isOneOf(name, "__str__", "__repr__"))
        tracer.requireData(self.attr("args"));
      return tracer.callNow(call);
    }
    if (name == "__iter__" && owner->tp_iter == PyObject_SelfIter)
      return borrow(self);
    if (name == "__next__")
      return tracer.inlined(PROTOCOL("next_native"), self);
    return std::nullopt;
  }

  std::optional<Outcome> ofDict() {
    size_t count = args.size();
    if (name == "__len__")
      return length();
    bool isKeyed = isOneOf(name, "__getitem__", "__contains__", "__delitem__") ? count == 2
                   : isOneOf(name, "get", "setdefault", "pop")
                       ? count == 2 || count == 3
                       : name == "__setitem__" && count == 3;
    // OrderedDict's own go through the methods of a subclass.
    if (!isKeyed || call.hasKeywords() ||
        (owner == &PyODict_Type && Py_TYPE(self.ptr()) != owner &&
         isOneOf(name, "setdefault", "pop")))
      return std::nullopt;
    tracer.requireKey(args[1]);
    if (name == "__setitem__") {
      // An unhashable key must fail before the store is logged.
      check(PyDict_Contains(self.ptr(), args[1].ptr()));
      heap.storeItem(self, args[1], args[2]);
      return none();
    }
    Object value = heap.dictItem(self, args[1]), fallback = count == 3 ? args[2] : none();
    if (name == "__contains__")
      return Object(py::bool_(bool(value)));
    if (name == "setdefault" && !value)
      heap.storeItem(self, args[1], fallback);
    if (value && isOneOf(name, "pop", "__delitem__"))
      heap.storeItem(self, args[1], {});
    if (value)
      return name == "__delitem__" ? none() : value;
    if (isOneOf(name, "get", "setdefault") || count == 3)
      return fallback;
    if (name == "__getitem__")
      if (std::optional<Outcome> made = tracer.callSpecial(NAME("__missing__"), args))
        return made;
    return tracer.callNow(call);
  }

  /// Of a list or dict. It may change without the container's being opened.
  Outcome length() {
    Source *source = heap.sourceOf(self);
    if (!source || source->isOpen)
      return call.perform();
    if (source->writtenByKey || source->appended) {
      heap.open(self);
      return call.perform();
    }
    return heap.query(self, call.callee, {}, /*mayVary=*/true);
  }

  std::optional<Outcome> ofList() {
    if (name == "__len__")
      return length();
    if (name == "append" && args.size() == 2) {
      heap.append(self, args[1]);
      return none();
    }
    if (isOneOf(name, "extend", "__iadd__") && args.size() == 2) {
      if (!tracer.isInert(args[1]) || PyIter_Check(args[1].ptr()))
        return tracer.inlined(PROTOCOL("append_each"), self, args[1],
                              name == "extend" ? Py_None : self);
      for (py::handle item : py::tuple(args[1]))
        heap.append(self, item);
      return name == "extend" ? none() : borrow(self);
    }
    if (name == "__getitem__" && args.size() == 2 && PyLong_CheckExact(args[1].ptr())) {
      tracer.requireData(args[1]);
      Object item = heap.listItem(self, PyNumber_AsSsize_t(args[1].ptr(), nullptr));
      return item ? item : call.perform();
    }
    return std::nullopt;
  }

  /// The methods that move elements about without looking at them.
  std::optional<Outcome> ofContainer() {
    bool isSequence =
        PyTuple_Check(self.ptr()) || PyList_Check(self.ptr()) || owner == &dequeType();
    bool isSet = PyAnySet_Check(self.ptr()), isDict = PyDict_Check(self.ptr());
    if (isOneOf(name, "__iter__", "__reversed__", "__len__", "keys", "values", "items")) {
      if (isSequence || isSet || isDict)
        heap.open(self);
      else if (!tracer.isInert(self))
        throw Stop{reasons::outsideIterator, describe(self)};
      Object result = tracer.callNow(call);
      if (PyIter_Check(result.ptr()))
        heap.add(result).isInert = true;
      if (PyIter_Check(result.ptr()) && (isDict || isDictView(self)))
        heap.add(result).recipe = call;
      return result;
    }
    if (isInstance(self, PyDictKeys_Type) && name == "__contains__" && tracer.isInert(self)) {
      tracer.requireKey(args.back());
      return tracer.callNow(call);
    }
    if (isSet)
      return ofSet();
    if (!isSequence && !isDict)
      return std::nullopt;

    // By method: whether it changes the receiver; then, for each argument, whether it is [d]ata, a
    // [k]ey, an [o]pened container, an [i]terable or just a [v]alue.
    static const std::unordered_map<std::string_view, std::pair<bool, std::string_view>> shapes = {
        {"__getitem__", {false, "d"}},
        {"__add__", {false, "o"}},
        {"__mul__", {false, "d"}},
        {"__rmul__", {false, "d"}},
        {"__radd__", {false, "o"}},
        {"copy", {false, ""}},
        {"__getnewargs__", {false, ""}},
        {"__setitem__", {true, "dv"}},
        {"__delitem__", {true, "d"}},
        {"__imul__", {true, "d"}},
        {"append", {true, "v"}},
        {"appendleft", {true, "v"}},
        {"insert", {true, "dv"}},
        {"extend", {true, "i"}},
        {"extendleft", {true, "i"}},
        {"__iadd__", {true, "i"}},
        {"pop", {true, "d"}},
        {"popleft", {true, ""}},
        {"popitem", {true, "d"}},
        {"clear", {true, ""}},
        {"reverse", {true, ""}},
        {"rotate", {true, "d"}},
        {"move_to_end", {true, "kd"}},
        {"__init__", {true, "id"}}};
    auto shape = shapes.find(name);
    bool isOverridable = owner == &PyODict_Type && Py_TYPE(self.ptr()) != owner;
    if (shape == shapes.end() || (isDict && name == "__init__") ||
        (isOverridable && isOneOf(name, "copy", "pop")))
      return standIn() && (isDict || isOneOf(name, "remove", "sort")) &&
                     !isOneOf(name, "__eq__", "__ne__")
                 ? std::optional(viaProtocol())
                 : std::nullopt;
    auto [mutates, kinds] = shape->second;
    if (name == "__setitem__" && args.size() == 3 && PySlice_Check(args[1].ptr()))
      kinds = "di";
    for (size_t number = 1; number < args.size() && number <= kinds.size(); ++number) {
      py::handle argument = args[number];
      if (kinds[number - 1] == 'd')
        tracer.requireData(argument);
      else if (kinds[number - 1] == 'k')
        tracer.requireKey(argument);
      else if (kinds[number - 1] == 'o' &&
               (PyList_Check(argument.ptr()) || isExactly(argument, dequeType())))
        heap.open(argument);
      else if (kinds[number - 1] == 'i')
        if (std::optional<Outcome> again = listArgument(number))
          return again;
    }
    if (call.kwargs)
      tracer.requireData(call.kwargs);
    mutates ? heap.rewrite(self) : heap.open(self);
    return tracer.callNow(call);
  }

  Outcome ofSet() {
    bool takesElement = isOneOf(name, "add", "discard", "remove", "__contains__");
    for (size_t number = 1; number < args.size(); ++number) {
      if (takesElement) {
        tracer.requireKey(args[number]);
      } else if (isExactly(call.callee, PyWrapperDescr_Type) && name != "__init__" &&
                 !PyAnySet_Check(args[number].ptr())) {
        return borrow(Py_NotImplemented);
      } else if (std::optional<Outcome> again = listArgument(number)) {
        return std::move(*again);
      } else if (!isAtom(args[number])) {
        for (py::handle item : args[number])
          tracer.requireKey(item);
      }
    }
    if (name == "__repr__")
      return tracer.callPure(call);
    bool mutates = isOneOf(name, "add", "discard", "remove", "pop", "clear", "__init__", "__ior__",
                           "__iand__", "__ixor__", "__isub__") ||
                   name.ends_with("update");
    mutates ? heap.rewrite(self) : heap.open(self);
    return tracer.callNow(call);
  }

  Tracer &tracer;
  Heap &heap;
  Call &call;
  Objects &args;
  py::handle self;
  PyTypeObject *owner;
  std::string_view name;
};

} // namespace

Outcome Tracer::callMethod(Call call) {
  // CPython words the error.
  if (call.args.empty() || (!isExactly(call.callee, PyClassMethodDescr_Type) &&
                            !isInstance(call.args[0], *PyDescr_TYPE(call.callee.ptr()))))
    return call.perform();
  return Method(*this, call).run();
}

} // namespace llvmjit::capture
