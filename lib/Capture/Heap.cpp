// Reading objects that existed before the trace.

#include "Heap.h"

#include "Primitives.h"
#include "Values.h"

#include <torch/csrc/Size.h>

namespace llvmjit::capture {
namespace {

using Edge = Source::Edge;
using Check = Source::Check;

/// Guarding a larger container costs more than running what reads it.
constexpr Py_ssize_t maxOpened = 1 << 14;

size_t mix(size_t a, size_t b) { return (a ^ b) * 0x9e3779b97f4a7c15 + (a >> 29); }

/// Many objects share such an object, so its guards stand apart from theirs.
bool isShared(const Source &source) {
  py::handle value = source.seen;
  const Source *parent = source.parent;
  if (!parent)
    return false;
  if (PyDict_CheckExact(value.ptr()))
    return (source.edge == Edge::InstanceDict && PyModule_Check(parent->seen.ptr())) ||
           (PyFunction_Check(parent->seen.ptr()) && source.edge == Edge::Field &&
            source.number != offsetof(PyFunctionObject, func_kwdefaults));
  return parent->edge == Edge::Address && source.edge != Edge::Query &&
         (PyFunction_Check(value.ptr()) || isExactly(value, PyProperty_Type) ||
          isExactly(value, PyClassMethod_Type) || isExactly(value, PyStaticMethod_Type));
}

} // namespace

Heap::~Heap() {
  py::error_scope pending;
  for (const Source &source : sources) {
    if (source.value.is(source.seen) || !source.parent)
      continue;
    PyObject *container = source.parent->seen.ptr();
    if (source.edge == Edge::DictItem && lookUp(container, source.key).is(source.value))
      PyDict_SetItem(container, source.key.ptr(), source.seen.ptr());
    if (source.edge != Edge::ListItem)
      continue;
    Py_ssize_t size = Py_SIZE(container), index = source.number + (source.number < 0 ? size : 0);
    if (index >= 0 && index < size && itemsOf(container)[index] == source.value.ptr())
      PyList_SetItem(container, index, source.seen.inc_ref().ptr());
  }
}

Known *Heap::find(py::handle object) {
  auto found = known.find(object.ptr());
  return found == known.end() ? nullptr : &found->second;
}

Known &Heap::add(py::handle object) {
  return known.try_emplace(object.ptr(), Known{borrow(object)}).first->second;
}

bool Heap::isSymbolic(py::handle object) {
  return (isNumber(object) || PyUnicode_CheckExact(object.ptr())) && find(object);
}

void Heap::sweep() {
  Objects dropped;
  std::erase_if(known, [&](auto &entry) {
    bool isGarbage = !entry.second.source && Py_REFCNT(entry.first) == 1;
    if (isGarbage)
      dropped.push_back(std::move(entry.second.object));
    return isGarbage;
  });
}

Source &Heap::addRoot(py::handle object, std::string label) {
  Source &root = sources.emplace_back(Source{nullptr, Edge::Address});
  root.label = std::move(label);
  root.path = std::hash<void *>()(object.ptr());
  root.seen = root.value = borrow(object);
  root.type = Py_TYPE(object.ptr());
  root.check = Check::Type;
  trace.refer(asObject(root.type));
  add(object).source = &root;
  roots.push_back(&root);
  return root;
}

Source *Heap::sourceOf(py::handle object) {
  if (const Known *entry = find(object))
    return entry->source;
  // The trace makes neither, so it got this one from an object that it has guarded.
  if ((!PyType_Check(object.ptr()) && !PyModule_Check(object.ptr())) || isPermanent(object))
    return nullptr;
  Source &root = addRoot(object, describe(object));
  root.isPinned = true;
  trace.refer(object);
  return &root;
}

Object Heap::importConstant(py::handle object) {
  if (object && !isPermanent(object) && !sourceOf(object) && !find(object)) {
    Source &root = sources.emplace_back(Source{nullptr, Edge::Address});
    root.label = describe(object);
    roots.push_back(&root);
    return import(root, object, false);
  }
  // The path by which it was found earlier must go on leading to it.
  if (Source *source = object ? sourceOf(object) : nullptr; source && source->edge != Edge::Address)
    pin(object);
  return borrow(object);
}

Object Heap::importState(size_t number, py::handle value, std::string label) {
  Source &root = sources.emplace_back(Source{nullptr, Edge::State, intptr_t(number)});
  root.label = std::move(label);
  root.path = number + 1;
  roots.push_back(&root);
  return import(root, value, true);
}

bool Heap::hasChanged(const Source &source) {
  py::handle value = source.seen;
  // Schedulers change an optimizer's learning rate, perhaps only after many steps.
  if (source.edge == Edge::DictItem && source.label == "['lr']" && PyFloat_CheckExact(value.ptr()))
    return true;
  bool isInteger = PyLong_CheckExact(value.ptr());
  if (settings.dynamic == false ||
      !(isInteger ? _PyLong_NumBits(value.ptr()) < maxIntegerBits
                  : PyFloat_CheckExact(value.ptr()) || PyUnicode_CheckExact(value.ptr())))
    return false;
  History &history = site.history[source.path];
  history.varies |= history.value && Py_TYPE(history.value.ptr()) == source.type &&
                    !isSameValue(history.value.ptr(), value.ptr());
  history.value = borrow(value);
  // The empty string is the one value that cannot be copied.
  return history.varies && !(PyUnicode_Check(value.ptr()) && !PyUnicode_GET_LENGTH(value.ptr()));
}

Object Heap::import(Source &source, py::handle actual, bool mayVary) {
  source.seen = source.value = borrow(actual);
  source.check = Check::Identity;
  if (!actual)
    return {};
  source.type = Py_TYPE(actual.ptr());
  const Known *entry = find(actual);
  if (entry && !entry->source)
    throw Stop{reasons::untraceable, "an object was changed behind the tracer's back"};

  if (isAtom(actual)) {
    // A copy that was stored back is the same element, reached under another index.
    if (entry) {
      source.check = Check::None;
    } else if (mayVary && hasChanged(source)) {
      source.check = Check::Type;
      add(source.value = makeUnique(actual)).source = &source;
    } else if (actual.ptr() != Py_None && !PyBool_Check(actual.ptr()) &&
               !PyCode_Check(actual.ptr())) {
      source.check = Check::Equal;
    }
  } else if (isPermanent(actual)) {
    trace.keep(actual);
  } else if (PyTuple_Check(actual.ptr()) && !entry) {
    importTuple(source, mayVary);
  } else if (entry && entry->source->edge != Edge::Address) {
    source.check = Check::None;
    source.sameAs = entry->source;
    source.isKept = source.sameAs->isKept = true;
  } else if (entry || PyType_Check(actual.ptr()) || PyModule_Check(actual.ptr())) {
    sourceOf(actual);
  } else if (isShared(source)) {
    addRoot(actual, PyDict_Check(actual.ptr())
                        ? "globals of " + describe(orNone(lookUp(source.seen, NAME("__name__"))))
                        : describe(actual));
  } else {
    source.check = Check::Type;
    add(actual).source = &source;
    if (source.edge == Edge::Address)
      trace.refer(actual);
  }
  if (source.check == Check::Type)
    trace.refer(asObject(source.type));
  return source.value;
}

// C code reads tuples without warning, so they are opened at once. One that holds a changing number
// is replaced by a copy that holds the stand-in.
void Heap::importTuple(Source &source, bool mayVary) {
  py::handle tuple = source.seen;
  source.check = Check::Type;
  source.isOpen = true;
  source.length = Py_SIZE(tuple.ptr());
  Nesting nesting(depth);
  bool hasAttributes = hasInstanceDict(tuple), isSize = THPSize_Check(tuple.ptr());
  Objects items;
  bool isReplaced = false, isConstant = PyTuple_CheckExact(tuple.ptr()) || isSize;
  for (PyObject *item : itemsOf(tuple)) {
    Source prototype{&source, Edge::Field,
                     intptr_t(offsetof(PyTupleObject, ob_item) + items.size() * sizeof(void *))};
    prototype.label = "[" + std::to_string(items.size()) + "]";
    items.push_back(
        child(source, prototype, {}, item,
              mayVary && !hasAttributes && (isSize || nativeBaseOf(source.type) == &PyTuple_Type)));
    isReplaced |= items.back().ptr() != item;
    isConstant &= !find(items.back()) && (isAtom(item) || PyTuple_Check(item));
  }
  if (isConstant && !isReplaced) {
    source.check = Check::Equal;
    source.children.clear();
    source.length.reset();
    return;
  }
  if (isReplaced)
    source.value =
        own(PyTuple_Type.tp_new(source.type, py::make_tuple(tupleOf(items)).ptr(), nullptr));
  if (Known &entry = add(source.value); !entry.source)
    entry.source = &source;
}

Object Heap::child(Source &parent, Source prototype, py::handle cacheKey, py::handle actual,
                   bool mayVary) {
  if (cacheKey && lookUp(parent.writtenByKey, cacheKey))
    return borrow(actual);
  if (Object address = cacheKey ? lookUp(parent.childByKey, cacheKey) : Object())
    return static_cast<Source *>(PyLong_AsVoidPtr(address.ptr()))->value;
  Source &source = sources.emplace_back(std::move(prototype));
  source.path = mix(mix(mix(parent.path, size_t(source.edge)), source.number),
                    std::hash<std::string>()(source.label));
  // Keys such as an optimizer's parameters all have one label.
  if (source.edge == Edge::DictItem && source.key && isTensor(source.key))
    source.path = mix(source.path, parent.children.size());
  parent.children.push_back(&source);
  if (cacheKey) {
    parent.childByKey = parent.childByKey ? parent.childByKey : py::dict();
    storeInDict(parent.childByKey, cacheKey, own(PyLong_FromVoidPtr(&source)));
  }
  return import(source, actual, mayVary);
}

Object Heap::typeAttr(PyTypeObject *type, py::handle name) {
  PyObject *found = _PyType_Lookup(type, name.ptr());
  Source *source = sourceOf(asObject(type));
  if (!source)
    return importConstant(found);
  if (wasWritten(type, name, /*inBasesOnly=*/false))
    return borrow(found);
  if (Object address = lookUp(source->childByKey, name))
    return static_cast<Source *>(PyLong_AsVoidPtr(address.ptr()))->value;
  Source prototype{source, Edge::TypeAttr, 0, trace.refer(name)};
  prototype.label = "." + std::string(textOf(name));
  return child(*source, prototype, name, found);
}

Object Heap::superAttr(PyTypeObject *type, py::handle start, py::handle name) {
  PyObject *found = lookUpAfter(type, start.ptr(), name.ptr());
  Source *source = sourceOf(asObject(type));
  if (!source)
    return importConstant(found);
  wasWritten(type, name, /*inBasesOnly=*/true);
  Source prototype{source, Edge::SuperAttr, intptr_t(trace.refer(start)), trace.refer(name)};
  prototype.label = ".super()." + std::string(textOf(name));
  return child(*source, prototype, py::make_tuple(prototype.number, name), found);
}

Object Heap::dictItem(py::handle dict, py::handle key) {
  PyObject *found = PyDict_GetItemWithError(dict.ptr(), key.ptr());
  if (PyErr_Occurred())
    throw py::error_already_set();
  Source *source = sourceOf(dict);
  if (!source || source->isOpen)
    return borrow(found);
  Source prototype{source, Edge::DictItem};
  if (!lookUp(source->childByKey, key)) {
    if ((isTensor(key) || Py_TYPE(key.ptr())->tp_hash == PyBaseObject_Type.tp_hash) &&
        !isPermanent(key) && !sourceOf(key))
      throw Stop{reasons::changingValue, "a new object is looked up"};
    prototype.key = trace.refer(key);
    prototype.label = source->edge == Edge::InstanceDict && PyUnicode_Check(key.ptr())
                          ? "." + std::string(textOf(key))
                          : "[" + describe(key) + "]";
  }
  Object value = child(*source, prototype, key, found);
  // An equal value, so that C code that reads the dict hands on the stand-in.
  if (value.ptr() != found)
    check(PyDict_SetItem(dict.ptr(), key.ptr(), value.ptr()));
  return value;
}

Object Heap::listItem(py::handle list, Py_ssize_t index) {
  Source *source = sourceOf(list);
  if (source && source->appended)
    open(list);
  Py_ssize_t size = Py_SIZE(list.ptr()), position = index < 0 ? index + size : index;
  PyObject *found = position >= 0 && position < size ? itemsOf(list)[position] : nullptr;
  if (!source || source->isOpen)
    return borrow(found);
  // A stand-in that was stored back is known by its first index, counted from the other end.
  if (found && !source->length && find(found) && !lookUp(source->childByKey, py::int_(index)) &&
      (isAtom(found) || PyTuple_Check(found)))
    source->length = size;
  Source prototype{source, Edge::ListItem, index};
  prototype.label = "[" + std::to_string(index) + "]";
  Object value = child(*source, prototype, py::int_(index), found);
  if (value.ptr() != found)
    check(PyList_SetItem(list.ptr(), position, value.inc_ref().ptr()));
  return value;
}

static PyObject *peekAtField(py::handle object, Py_ssize_t offset) {
  return *reinterpret_cast<PyObject **>(reinterpret_cast<char *>(object.ptr()) + offset);
}

Object Heap::field(py::handle object, Py_ssize_t offset, std::string_view name) {
  PyObject *found = peekAtField(object, offset);
  Source *source = sourceOf(object);
  if (!source)
    return isPermanent(object) ? importConstant(found) : borrow(found);
  Source prototype{source, Edge::Field, offset};
  prototype.label = "." + std::string(name);
  // Only this function reads a cell or a slot, so only there can a stand-in take a value's place.
  bool mayVary = PyCell_Check(object.ptr()) || nativeBaseOf(source->type) == &PyBaseObject_Type;
  return child(*source, prototype, py::make_tuple(offset), found, mayVary);
}

std::vector<Object> Heap::peekAtReads() const {
  std::vector<Object> found;
  for (const Source &source : sources) {
    PyObject *value = source.value.ptr();
    if (source.edge == Edge::Field && source.parent && source.parent->value)
      found.push_back(borrow(peekAtField(source.parent->value, source.number)));
    if (!value || (!source.isOpen && source.children.empty()))
      continue;
    if (PyList_Check(value))
      for (PyObject *item : itemsOf(value))
        found.push_back(borrow(item));
    else if (PyDict_Check(value) && source.isOpen)
      for (auto [key, item] : py::reinterpret_borrow<py::dict>(value))
        found.insert(found.end(), {borrow(key), borrow(item)});
    else if (PyDict_Check(value) && source.childByKey)
      for (auto entry : py::reinterpret_borrow<py::dict>(source.childByKey))
        found.push_back(lookUp(value, entry.first));
    else if (PyType_Check(value) && source.childByKey)
      for (auto entry : py::reinterpret_borrow<py::dict>(source.childByKey))
        if (PyUnicode_Check(entry.first.ptr()))
          found.push_back(borrow(_PyType_Lookup(asType(value), entry.first.ptr())));
  }
  return found;
}

Object Heap::instanceDict(py::handle object) {
  // Making every parameter a dict would cost more than its guard.
  bool peeks = isTensor(object);
  Object dict = peeks ? borrow(peekInstanceDict(object))
                      : own(PyObject_GenericGetDict(object.ptr(), nullptr));
  Source *source = sourceOf(object);
  if (peeks && !PyDict_GET_SIZE(dict.ptr()))
    dict = py::dict();
  if (!source)
    return isPermanent(object) ? importConstant(dict) : dict;
  return child(*source, {source, Edge::InstanceDict, peeks}, py::none(), dict);
}

Object Heap::query(py::handle object, py::handle callee, std::span<const Object> args,
                   bool mayVary) {
  Call call{borrow(callee), {args.begin(), args.end()}};
  if (object)
    call.args.insert(call.args.begin(), borrow(object));
  Object result;
  try {
    result = call.perform();
  } catch (py::error_already_set &error) {
    if (!error.matches(PyExc_Exception))
      throw;
  }
  Source *parent = object ? sourceOf(object) : nullptr;
  if (object && !parent)
    return isPermanent(object) ? importConstant(result) : result;

  Object key = py::make_tuple(uintptr_t(parent), callee, tupleOf(args));
  if (Object address = lookUp(queried, key)) {
    const auto &first = *static_cast<Source *>(PyLong_AsVoidPtr(address.ptr()));
    bool isUnchanged =
        result && first.seen &&
        (isAtom(result) ? isSameValue(result.ptr(), first.seen.ptr())
                        : result.is(first.seen) || !isInstance(orNone(object), PyContextVar_Type));
    return isUnchanged ? first.value : result;
  }
  Query &repeated = trace.queries.emplace_back(Query{trace.keep(callee), {}});
  for (const Object &argument : args)
    repeated.args.push_back(trace.refer(argument));
  Source prototype{parent, Edge::Query, 0, {}, &repeated};
  Object descriptor = py::getattr(callee, NAME("__self__"), py::none());
  prototype.label =
      isExactly(descriptor, PyGetSetDescr_Type) || isExactly(descriptor, PyMemberDescr_Type)
          ? "." + std::string(textOf(PyDescr_NAME(descriptor.ptr())))
          : (parent ? "." : "") + describe(callee) + "()";
  size_t first = sources.size();
  Object value;
  if (parent) {
    value = child(*parent, prototype, {}, result, mayVary);
  } else {
    roots.push_back(&sources.emplace_back(prototype));
    value = import(sources.back(), result, false);
  }
  storeInDict(queried, key, own(PyLong_FromVoidPtr(&sources[first])));
  return value;
}

void Heap::openDict(Source &source) {
  if (source.writtenByKey)
    throw Stop{reasons::readAfterWrite};
  // Copying a defaultdict reads its factory too.
  if (isInstance(source.seen, *asType(IMPORTED("collections", "defaultdict"))))
    field(source.seen, sizeof(PyDictObject), "default_factory");
  Object keys = own(keysOf(source.seen.ptr()));
  if (std::ranges::all_of(itemsOf(keys), [](PyObject *key) { return isPermanent(key); })) {
    source.keys = keys;
  } else {
    for (py::handle key : query(source.seen, PRIMITIVE("keys_of")))
      pin(key);
  }
  for (py::handle key : keys)
    dictItem(source.seen, key);
}

void Heap::stopIfKeepsChanging(size_t path, size_t layout) {
  History &history = site.history[path];
  history.layoutVaries |= history.layout && history.layout != layout;
  history.layout = layout;
  if (history.layoutVaries && site.recordings > maxRecordingsWithLayouts)
    throw Stop{reasons::changingValue};
}

void Heap::open(py::handle container) {
  Source *source = sourceOf(container);
  if (!source || source->isOpen)
    return;
  PyObject *raw = container.ptr();
  if (isExactly(container, PyRange_Type) || isExactly(container, PySlice_Type)) {
    const char *const names[] = {"start", "stop", "step"};
    size_t layout = 0;
    for (const char *name : names)
      if (Object bound = container.attr(name); PyLong_CheckExact(bound.ptr()))
        layout = mix(layout, PyObject_Hash(bound.ptr()));
    stopIfKeepsChanging(source->path, layout);
    for (size_t number = 0; number < std::size(names); ++number)
      field(container, Py_ssize_t(sizeof(PyObject) + number * sizeof(void *)), names[number]);
    source->isOpen = true;
    return;
  }
  bool isListOrDict = PyList_Check(raw) || PyDict_Check(raw);
  if (!isListOrDict && !PyAnySet_CheckExact(raw) && !isExactly(container, dequeType()))
    throw Stop{reasons::unknownObject, describe(container)};
  Py_ssize_t size = PyDict_Check(raw) ? PyDict_GET_SIZE(raw)
                    : isListOrDict    ? Py_SIZE(raw)
                                      : py::len(container);
  if (size > maxOpened)
    throw Stop{reasons::unknownObject, describe(container) + " of " + std::to_string(size)};
  size_t layout = size - source->appended;
  if (!PyList_Check(raw))
    for (py::handle key : PyDict_Check(raw) ? own(keysOf(raw)) : borrow(container))
      layout = mix(layout, isAtom(key) ? PyObject_Hash(key.ptr()) : 0);
  PyErr_Clear();
  stopIfKeepsChanging(source->path, layout);

  if (PyDict_Check(raw)) {
    openDict(*source);
  } else if (PyList_Check(raw)) {
    Py_ssize_t appended = std::exchange(source->appended, 0);
    source->length = size - appended;
    for (Py_ssize_t index = 0; index < size - appended; ++index)
      listItem(container, index);
  } else {
    for (py::handle item : query(container, asObject(&PyTuple_Type)))
      if (PyAnySet_Check(raw))
        pin(item);
    if (!PyAnySet_Check(raw))
      query(container, BUILTIN("getattr"), Objects{borrow(NAME("maxlen"))});
  }
  source->isOpen = true;
}

bool Heap::isEmpty(py::handle container) {
  PyObject *raw = container.ptr();
  bool empty = (PyDict_Check(raw) ? PyDict_GET_SIZE(raw) : Py_SIZE(raw)) == 0;
  Source *source = sourceOf(container);
  if (!source || source->isOpen || source->appended)
    return empty;
  if (source->writtenByKey)
    throw Stop{reasons::readAfterWrite};
  if (empty)
    source->length = 0;
  source->isOpen = empty;
  source->isNonEmpty = !empty;
  return empty;
}

void Heap::pin(py::handle object) {
  if (PyTuple_Check(object.ptr())) {
    for (PyObject *item : itemsOf(object))
      pin(item);
  } else if (Source *source = sourceOf(object); source && !source->isPinned && !isAtom(object)) {
    stopIfKeepsChanging(~source->path, reinterpret_cast<size_t>(object.ptr()));
    source->isPinned = true;
    trace.refer(object);
  }
}

bool Heap::areSame(py::handle a, py::handle b) {
  if (a.is(b) || Py_TYPE(a.ptr()) != Py_TYPE(b.ptr()))
    return a.is(b);
  // Whether equal numbers or strings are one object is up to the implementation.
  if (isAtom(a))
    return false;
  Source *first = sourceOf(a), *second = sourceOf(b);
  if (first && second && !(first->isPinned && second->isPinned))
    compared.insert(compared.end(), {first, second});
  // A permanent object has no source to be told apart from.
  if (!first != !second && isPermanent(first ? b : a))
    pin(first ? a : b);
  return false;
}

} // namespace llvmjit::capture
