// Native capture, as the extension module shows it to `llvmjit.compile`.
#pragma once

#include <pybind11/pybind11.h>

namespace llvmjit::capture {

void bind(pybind11::module_ &module);

} // namespace llvmjit::capture
