// The guards on each instance are a function of their own, so the layers of a model share one. What
// a dict or a type was found to hold is remembered under its version, which CPython changes on any
// write: for an unchanged module tree, the guards compare versions and little else.

#include "FrameWriter.h"

namespace llvmjit::capture {
namespace {

using Edge = Source::Edge;
using Check = Source::Check;
using Kind = FrameStep::Kind;

/// Fewer guards than this cost less than a call.
constexpr size_t minOutlinedChildren = 4;

class FrameWriter {
public:
  explicit FrameWriter(Trace &trace) : trace(trace) {}

  void guardRoots(const std::vector<Source *> &roots) {
    for (Source *root : roots) {
      if (root->edge == Edge::Address && !needsGuards(*root) && !root->isKept)
        continue;
      unsigned value = root->edge == Edge::State     ? field(0, root->number * 8, root->label)
                       : root->edge == Edge::Address ? constant(root->seen.ptr(), root->label)
                                                     : follow(*root, 0);
      guard(*root, value);
    }
    for (Source *alias : aliases)
      expect(*alias, "is the same object as before",
             {slot(kept.at(alias), "one path"), slot(kept.at(alias->sameAs), "another path")},
             false);
  }

  void guardDistinct(const std::vector<Source *> &sources) {
    for (Source *source : sources)
      trace.distinct.push_back(kept.at(source));
    if (!sources.empty())
      demand(SIZE_MAX, "objects that were different still are",
             {invoke(Helper::AreDistinct, "are distinct", {})}, true);
  }

  void writeExit(std::span<Source *const> arguments, const ExitPlan &plan) {
    for (Source *source : arguments)
      trace.arguments.push_back(kept.at(source));
    for (Source *source : plan.held)
      trace.held.push_back(kept.at(source));
    unsigned values = invoke(Helper::RunGraph, "run the graph", {});
    demand(SIZE_MAX, "the tensors have the sizes, strides and dtypes that they had", {values},
           true);

    std::vector<unsigned> results;
    auto load = [&](const std::vector<ExitPlan::Value> &operands) {
      std::vector<unsigned> loaded;
      for (auto [kind, number] : operands) {
        using From = ExitPlan::Value::Kind;
        if (kind == From::Constant)
          loaded.push_back(
              constant(trace.keep(plan.constants[number]), describe(plan.constants[number])));
        else if (kind == From::Step)
          loaded.push_back(results[number]);
        else
          loaded.push_back(field(values,
                                 (number + (kind == From::Result ? plan.held.size() : 0)) * 8,
                                 kind == From::Result ? "result" : "guarded object"));
      }
      return loaded;
    };
    for (const ExitPlan::Step &step : plan.steps)
      results.push_back(
          add({Kind::Effect, load(step.values), int64_t(Helper::Effect), step.label}));
    add({Kind::Exit, load(plan.state), int64_t(Helper::Exit),
         trace.ending.reason ? trace.ending.reason->explanation : "return"});
  }

  FrameProgram finish() {
    program.push_back(std::move(steps));
    return std::move(program);
  }

private:
  unsigned add(FrameStep step) {
    steps.push_back(std::move(step));
    return steps.size();
  }
  size_t newSlot(const void *contents = nullptr) {
    trace.table.push_back(reinterpret_cast<Word>(contents));
    return trace.table.size() - 1;
  }
  unsigned slot(size_t number, std::string label) {
    return add({Kind::Slot, {}, int64_t(number - base), std::move(label)});
  }
  unsigned constant(const void *contents, std::string label) {
    return slot(newSlot(contents), std::move(label));
  }
  unsigned field(unsigned object, size_t offset, std::string label, Kind kind = Kind::Field) {
    return add({kind, {object}, int64_t(offset), std::move(label)});
  }
  unsigned invoke(Helper helper, std::string label, std::vector<unsigned> operands) {
    return add({Kind::Invoke, std::move(operands), int64_t(helper), std::move(label)});
  }

  size_t pathOf(const Source &source) {
    auto found = paths.find(&source);
    if (found != paths.end())
      return found->second;
    trace.paths.emplace_back(source.parent ? pathOf(*source.parent) : SIZE_MAX, source.label);
    return paths[&source] = trace.paths.size() - 1;
  }

  /// The step's label leaves out whatever differs between objects that could share its code.
  void demand(size_t path, const std::string &what, std::vector<unsigned> operands, bool differs,
              const std::string &value = "") {
    size_t blame = newSlot();
    trace.guards[blame] = {path, what + value};
    add({differs ? Kind::ExpectDifferent : Kind::ExpectSame, std::move(operands),
         int64_t(blame - base), what});
  }
  void expect(const Source &source, const std::string &what, std::vector<unsigned> operands,
              bool differs, const std::string &value = "") {
    demand(pathOf(source), what, std::move(operands), differs, value);
  }

  static bool hasFixedType(const Source &source) {
    return PyType_HasFeature(source.type, Py_TPFLAGS_IMMUTABLETYPE) &&
           source.type != &PyModule_Type;
  }
  /// Whether anything must be checked that could change while the object stays the same one.
  static bool needsGuards(const Source &source) {
    return !source.children.empty() || source.length || source.isNonEmpty || source.keys ||
           (source.check == Check::Type && !hasFixedType(source));
  }
  static bool isCacheable(const Source &child) {
    return child.edge == Edge::DictItem || child.edge == Edge::TypeAttr ||
           child.edge == Edge::SuperAttr;
  }

  unsigned follow(const Source &source, unsigned parent) {
    auto key = [&] { return constant(source.key.ptr(), source.label); };
    switch (source.edge) {
    case Edge::DictItem:
      return invoke(Helper::DictItem, "dict item", {parent, key()});
    case Edge::TypeAttr:
      return invoke(Helper::TypeAttr, "type attribute", {parent, key()});
    case Edge::SuperAttr:
      return invoke(Helper::SuperAttr, "inherited attribute",
                    {parent, key(), constant(reinterpret_cast<void *>(source.number), "class")});
    case Edge::ListItem:
      return invoke(Helper::ListItem, "list item",
                    {parent, constant(reinterpret_cast<void *>(source.number), source.label)});
    case Edge::InstanceDict:
      return invoke(source.number ? Helper::InstanceDictOrEmpty : Helper::InstanceDict, "__dict__",
                    {parent});
    case Edge::Query:
      return invoke(Helper::Query, "query",
                    {constant(source.query, source.label),
                     source.parent ? parent : constant(nullptr, "no receiver")});
    default:
      return field(parent, source.number, source.label);
    }
  }

  void guardType(const Source &source, unsigned value) {
    expect(source, "has the type",
           {field(value, offsetof(PyObject, ob_type), "type"),
            constant(source.type, source.type->tp_name)},
           false, std::string(" ") + source.type->tp_name);
  }

  /// The checks that hold for as long as the source gives the same object.
  void guardIdentity(Source &source, unsigned value) {
    py::handle seen = source.seen;
    if (!seen)
      return expect(source, "is absent", {value}, false);
    bool isGiven = source.edge == Edge::Address;
    if (!isGiven && (source.check == Check::Identity || source.isPinned)) {
      expect(source, "is",
             {value, constant(isAtom(seen) ? trace.keep(seen) : seen.ptr(), "expected")}, false,
             " " + describe(seen));
    } else if (source.check == Check::Equal) {
      expect(source, "equals",
             {invoke(Helper::Equal, "equal", {value, constant(trace.keep(seen), "expected")})},
             true, " " + describe(seen));
    } else if (source.check == Check::Type && source.edge != Edge::State && !isGiven) {
      expect(source, "is present", {value}, true);
    }
    if (source.check == Check::Type && hasFixedType(source) && source.edge != Edge::InstanceDict)
      guardType(source, value);
    if (source.sameAs)
      aliases.push_back(&source);
    if (source.isKept)
      keep(source, value);
  }

  void keep(const Source &source, unsigned value) {
    if (auto [entry, isNew] = kept.try_emplace(&source, trace.table.size()); isNew)
      add({Kind::Keep, {value}, int64_t(newSlot() - base)});
  }

  void guard(Source &source, unsigned value) {
    guardIdentity(source, value);
    guardContents(source, value);
  }

  void guardContents(Source &source, unsigned value) {
    if (!source.seen || !needsGuards(source))
      return;
    auto isLargeDict = [](const Source *child) {
      return child->edge == Edge::InstanceDict && child->children.size() >= minOutlinedChildren;
    };
    if (!std::ranges::any_of(source.children, isLargeDict))
      return guardParts(source, value);
    std::vector<FrameStep> outer = std::exchange(steps, {});
    size_t start = trace.table.size(), outerBase = std::exchange(base, start);
    guardParts(source, 0);
    auto [entry, isNew] =
        functions.try_emplace(std::exchange(steps, std::move(outer)), program.size());
    if (isNew)
      program.push_back(entry->first);
    base = outerBase;
    add({Kind::Inspect, {value}, int64_t(start - base), "", entry->second});
  }

  void guardParts(Source &source, unsigned value) {
    PyObject *seen = source.seen.ptr();
    if (source.check == Check::Type && !hasFixedType(source))
      guardType(source, value);
    if (source.length || source.isNonEmpty) {
      unsigned length = field(value,
                              PyDict_Check(seen) ? offsetof(PyDictObject, ma_used)
                                                 : offsetof(PyVarObject, ob_size),
                              "length");
      if (source.length > 0)
        expect(source, "has the length",
               {length, constant(reinterpret_cast<void *>(*source.length), "length")}, false,
               " " + std::to_string(*source.length));
      else
        expect(source, source.length ? "is empty" : "is not empty", {length}, !source.length);
    }
    // Reordering an OrderedDict does not change its version.
    if (source.keys && PyODict_Check(seen))
      guardKeys(source, value);
    if (std::ranges::any_of(source.children, [](Source *child) { return isCacheable(*child); }) ||
        (source.keys && !PyODict_Check(seen)))
      guardCached(source, value);
    for (Source *child : source.children) {
      if (!isCacheable(*child))
        guard(*child, follow(*child, value));
      else if (child->seen && needsGuards(*child))
        guardContents(*child, slot(kept.at(child), child->label));
    }
  }

  void guardKeys(const Source &source, unsigned value) {
    expect(
        source, "has the same keys",
        {invoke(Helper::HasKeys, "has keys", {value, constant(trace.keep(source.keys), "keys")})},
        true);
  }

  void guardCached(Source &source, unsigned value) {
    bool isType = PyType_Check(source.seen.ptr());
    unsigned version =
        isType ? field(value, offsetof(PyTypeObject, tp_version_tag), "version", Kind::NarrowField)
               : field(value, offsetof(PyDictObject, ma_version_tag), "version");
    add({Kind::UnlessCached, {version}, int64_t(newSlot() - base)});
    if (isType)
      expect(source, "has the same bases",
             {field(value, offsetof(PyTypeObject, tp_mro), "mro"),
              constant(asType(source.seen)->tp_mro, "mro")},
             false);
    if (source.keys && !PyODict_Check(source.seen.ptr()))
      guardKeys(source, value);
    for (Source *child : source.children) {
      if (!isCacheable(*child))
        continue;
      unsigned found = follow(*child, value);
      guardIdentity(*child, found);
      if (child->seen && needsGuards(*child))
        keep(*child, found);
    }
    add({Kind::EndCached});
  }

  Trace &trace;
  FrameProgram program;
  std::map<std::vector<FrameStep>, size_t> functions;
  /// The function being written, and where its part of the table starts.
  std::vector<FrameStep> steps;
  size_t base = 0;
  std::unordered_map<const Source *, size_t> kept, paths;
  std::vector<Source *> aliases;
};

} // namespace

FrameProgram writeFrame(Trace &trace, Heap &heap, std::span<Source *const> graphArguments,
                        const ExitPlan &plan) {
  std::vector<Source *> distinct = heap.findDistinct();
  for (std::span<Source *const> group :
       {graphArguments, std::span<Source *const>(plan.held), std::span<Source *const>(distinct)})
    for (Source *source : group)
      source->isKept = true;
  FrameWriter writer(trace);
  writer.guardRoots(heap.roots);
  writer.guardDistinct(distinct);
  writer.writeExit(graphArguments, plan);
  return writer.finish();
}

} // namespace llvmjit::capture
