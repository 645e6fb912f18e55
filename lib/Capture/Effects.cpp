// Writing to objects that existed before the trace.

#include "Heap.h"
#include "Primitives.h"
#include "Values.h"

namespace llvmjit::capture {

using Edge = Source::Edge;

/// Effects are merged and come last, so the finalizer would run out of turn.
static void stopIfFinalizable(py::handle overwritten) {
  if (overwritten && hasFinalizer(overwritten))
    throw Stop{reasons::sideEffect, "an object with a finalizer is replaced"};
}

// All stores to one dict are one effect, in which a value that is overwritten never appears.
void Heap::storeItem(py::handle dict, py::handle key, py::handle value) {
  Source *source = sourceOf(dict);
  if (source)
    stopIfFinalizable(lookUp(dict, key));
  if (source && !source->isRewritten) {
    if (!source->effect) {
      source->effect = effects.size();
      effects.push_back({borrow(PRIMITIVE("store_items")), {borrow(dict)}});
      source->writtenByKey = source->writtenByKey ? source->writtenByKey : py::dict();
    }
    Objects &args = effects[*source->effect].args;
    Object where = lookUp(source->writtenByKey, key);
    Object *last = where ? &args[where.cast<size_t>()] : nullptr;
    bool replaces = last && !last->is(nothing());
    if (replaces)
      *last = value ? borrow(value) : py::none();
    if (!replaces || !value) {
      args.insert(args.end(), {borrow(key), borrow(value ? value : nothing())});
      storeInDict(source->writtenByKey, key, py::int_(args.size() - 1));
    }
  }
  if (value)
    storeInDict(dict, key, value);
  else
    deleteFromDict(dict, key);
}

void Heap::storeField(py::handle object, Py_ssize_t offset, py::handle value) {
  Call store{borrow(PRIMITIVE("store_field")),
             {borrow(object), py::int_(offset), borrow(value ? value : nothing())}};
  Source *source = sourceOf(object);
  if (source)
    stopIfFinalizable(
        *reinterpret_cast<PyObject **>(reinterpret_cast<char *>(object.ptr()) + offset));
  store.perform();
  if (!source)
    return;
  source->writtenByKey = source->writtenByKey ? source->writtenByKey : py::dict();
  Object key = py::make_tuple(offset);
  if (Object earlier = lookUp(source->writtenByKey, key))
    effects[earlier.cast<size_t>()] = {};
  storeInDict(source->writtenByKey, key, py::int_(effects.size()));
  effects.push_back(std::move(store));
}

void Heap::storeTypeAttr(py::handle type, py::handle name, py::handle value) {
  if (!value)
    throw Stop{reasons::sideEffect, "a class attribute is deleted"};
  perform(
      {asObject(&PyType_Type).attr("__setattr__"), {borrow(type), borrow(name), borrow(value)}});
  writtenTypeAttrs.attr("setdefault")(name, py::list()).attr("append")(type);
}

// Guards see classes as they were, so they cannot tell whether a store to a base shows through.
bool Heap::wasWritten(PyTypeObject *type, py::handle name, bool inBasesOnly) {
  Object written = lookUp(writtenTypeAttrs, name);
  if (!written)
    return false;
  if (!inBasesOnly && std::ranges::count(itemsOf(written), asObject(type).ptr()))
    return true;
  for (PyObject *base : itemsOf(written))
    if (base != asObject(type).ptr() && PyType_IsSubtype(type, asType(base)))
      throw Stop{reasons::readAfterWrite, "a base class"};
  return false;
}

void Heap::append(py::handle list, py::handle value) {
  check(PyList_Append(list.ptr(), value.ptr()));
  Source *source = sourceOf(list);
  if (!source || source->isRewritten)
    return;
  source->appended += !source->isOpen;
  if (!source->effect) {
    source->effect = effects.size();
    effects.push_back({borrow(PRIMITIVE("add_items")), {borrow(list)}});
  }
  effects[*source->effect].args.push_back(borrow(value));
}

void Heap::rewrite(py::handle container) {
  open(container);
  Source *source = sourceOf(container);
  if (!source)
    return;
  source->isRewritten = true;
  if (source->effect)
    effects[*source->effect] = {};
}

Object Heap::perform(const Call &call) {
  Object result = call.perform();
  if (!isAtom(result) && !find(result))
    add(result).effect = effects.size();
  effects.push_back(call);
  return result;
}

// Two objects that were different while tracing may be one in a later call. That matters if one was
// written where the other was read or written.
std::vector<Source *> Heap::findDistinct() {
  std::set<Source *> distinct(compared.begin(), compared.end());
  std::map<PyTypeObject *, py::set> writtenKeys;
  std::set<PyTypeObject *> whollyWritten;
  auto isWritten = [](const Source &source) {
    return source.isRewritten || source.effect || source.writtenByKey;
  };
  for (Source &source : sources) {
    if (!isWritten(source))
      continue;
    if (source.isRewritten || PyList_Check(source.seen.ptr()))
      whollyWritten.insert(source.type);
    writtenKeys[source.type].attr("update")(source.writtenByKey ? source.writtenByKey : py::dict());
  }
  std::map<PyTypeObject *, std::vector<Source *>> rivals;
  for (Source &source : sources) {
    auto keys = writtenKeys.find(source.type);
    const Known *entry = source.seen ? find(source.seen) : nullptr;
    if (keys == writtenKeys.end() || !entry || entry->source != &source ||
        (source.edge == Edge::InstanceDict && source.number))
      continue;
    if (isWritten(source) || whollyWritten.contains(source.type) || source.isOpen ||
        source.isNonEmpty ||
        std::ranges::any_of(source.children, [](Source *child) { return child->query; }) ||
        (source.childByKey && !keys->second.attr("isdisjoint")(source.childByKey).cast<bool>()))
      rivals[source.type].push_back(&source);
  }
  for (const auto &[type, group] : rivals)
    if (group.size() > 1)
      distinct.insert(group.begin(), group.end());
  std::vector<Source *> inOrder;
  for (Source &source : sources)
    if (distinct.contains(&source))
      inOrder.push_back(&source);
  return inOrder;
}

} // namespace llvmjit::capture
