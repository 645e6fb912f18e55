// The places at which compiled code of one function starts, and what is known about each.
#pragma once

#include "Trace.h"

#include <set>

namespace llvmjit::capture {

/// Traces that are recorded at one site before it runs uncompiled.
constexpr unsigned maxVariants = 16;
/// After this many, code that needs a changing value as a constant runs in Python instead.
constexpr unsigned maxRecordingsWithPins = 4;
/// After this many, so does code that needs all of a changing container, or a changing identity.
constexpr unsigned maxRecordingsWithLayouts = 8;
/// Sites of one function, which only deep recursion reaches.
constexpr size_t maxSites = 4096;

/// What earlier traces saw at the end of one path.
struct History {
  Object value;
  bool varies = false;
  /// A container's size and keys, or an object's address.
  std::optional<size_t> layout = std::nullopt;
  bool layoutVaries = false;
  std::vector<int64_t> sizes, strides;
  std::vector<bool> sizeVaries;
  bool stridesVary = false;
};

struct Site {
  const Position *position = nullptr;
  std::vector<std::shared_ptr<Trace>> traces;
  unsigned recordings = 0;
  std::unordered_map<size_t, History> history;
  bool hasWarned = false;
};

struct Settings {
  bool fullgraph = false;
  /// As in torch.compile: sizes are symbols at once, never, or once they have been seen to change.
  std::optional<bool> dynamic;
  bool generatesKernels = true;
  bool freezes = false;
};

/// All the compiled code of one function.
struct Cache {
  Site &siteAt(Position position) {
    auto [entry, isNew] = sites.try_emplace(std::move(position));
    entry->second.position = &entry->first;
    return entry->second;
  }

  struct Entry {
    size_t count;
    std::unique_ptr<Program> program;
    Site *site;
  };
  struct Hash {
    size_t operator()(const Position &position) const { return position.hash(); }
  };

  Programs programs;
  /// One for each count of arguments and tuple of keywords that the function has been called with.
  std::vector<Entry> entries;
  std::unordered_map<Position, Site, Hash> sites;
  /// The backward jumps at which every trace ends.
  std::set<std::pair<const Program *, int>> rolledLoops;
};

} // namespace llvmjit::capture
