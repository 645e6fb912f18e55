// Builtin functions for the steps of bytecode that Python has no function for, and for the effects
// of compiled traces. They are attributes of `llvmjit._C`, where the protocols find them.
#pragma once

#include "Python.h"

namespace llvmjit::capture {

void bindPrimitives(py::module_ &module);

#define PRIMITIVE(name) IMPORTED("llvmjit._C", name)

/// What `advance(iterator)` returns at the end, and what stands for a null slot in a call.
inline py::handle nothing() { return PRIMITIVE("NOTHING"); }

/// As the base class would, whatever a subclass overrides.
void storeInDict(py::handle dict, py::handle key, py::handle value);
void deleteFromDict(py::handle dict, py::handle key);

} // namespace llvmjit::capture
