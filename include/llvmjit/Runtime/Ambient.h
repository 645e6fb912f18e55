// The state of the calling thread that changes what an operator does.
#pragma once

#include <c10/core/DispatchKeySet.h>
#include <c10/core/ScalarType.h>

#include <optional>

namespace llvmjit {

struct Ambient {
  static Ambient current();

  /// Why no graph can be recorded in this state, or null.
  const char *obstacle() const;
  bool operator==(const Ambient &) const = default;

  c10::DispatchKeySet included, excluded;
  c10::ScalarType defaultType;
  std::optional<c10::ScalarType> autocast;
  bool gradEnabled, inFunctionMode;
  /// Hooks for saved tensors are set, as under activation checkpointing.
  bool packsSavedTensors;
};

/// The type that CPU autocast converts to, if it is on.
std::optional<c10::ScalarType> currentAutocast();

/// Turns CPU autocast on or off for a scope.
class AutocastScope {
public:
  explicit AutocastScope(std::optional<c10::ScalarType> type);
  ~AutocastScope();
  AutocastScope(const AutocastScope &) = delete;
  AutocastScope &operator=(const AutocastScope &) = delete;

private:
  bool wasEnabled;
  c10::ScalarType previous;
};

} // namespace llvmjit
