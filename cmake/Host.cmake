# The Python extension: everything that knows LibTorch or Python, and no MLIR.

# Torch's own CMake package insists on a CUDA toolkit for a CUDA build of torch; we need none.
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c
          "import importlib.metadata as m; d = m.distribution('torch'); print(d.locate_file('torch'), d.version, sep=';', end='')"
  OUTPUT_VARIABLE torch RESULT_VARIABLE torch_missing ERROR_QUIET)
if(torch_missing)
  message(FATAL_ERROR "llvmjit cannot find torch. Run: ${Python_EXECUTABLE} -m pip install torch")
endif()
list(GET torch 0 torch_root)
list(GET torch 1 torch_version)
if(torch_version VERSION_LESS 2.11)
  message(FATAL_ERROR "llvmjit needs torch 2.11 or later and found ${torch_version}. "
                      "Run: ${Python_EXECUTABLE} -m pip install --upgrade torch")
endif()

file(GLOB_RECURSE host_sources CONFIGURE_DEPENDS lib/Capture/*.cpp lib/Record/*.cpp lib/Runtime/*.cpp
     python/bindings/*.cpp)
Python_add_library(_C MODULE WITH_SOABI ${host_sources})
# These hold torch's pybind11 too, which is the one that its Python bindings were built with.
target_include_directories(_C SYSTEM PRIVATE "${torch_root}/include"
                           "${torch_root}/include/torch/csrc/api/include")
target_link_directories(_C PRIVATE "${torch_root}/lib")
target_link_libraries(_C PRIVATE llvmjit_core c10 torch_cpu torch_python)
target_link_options(_C PRIVATE LINKER:--gc-sections)
# `import torch` has loaded its libraries by the time that the extension needs them.
set_target_properties(_C PROPERTIES INSTALL_RPATH "$ORIGIN")
install(TARGETS _C LIBRARY DESTINATION llvmjit)

# Read before the extension is loaded, which would fail obscurely under another torch.
file(CONFIGURE OUTPUT _built_for.py CONTENT "TORCH_VERSION = \"${torch_version}\"\n")
install(FILES "${PROJECT_BINARY_DIR}/_built_for.py" DESTINATION llvmjit)
