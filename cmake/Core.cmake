# The compiler core: everything that knows MLIR and LLVM, and neither LibTorch nor Python.
#
# LLVM is linked statically and hidden, so a wheel needs none installed and does not clash with the
# copies that Triton and llvmlite bring.

set(LLVMJIT_LLVM_ROOT /usr/lib/llvm-22 CACHE PATH "The prefix of LLVM and MLIR 22")

function(require_dependency found what)
  if(NOT found)
    message(FATAL_ERROR "llvmjit cannot find ${what}. On Debian or Ubuntu, run:\n"
      "  sudo apt-get install libmlir-22-dev mlir-22-tools llvm-22-dev llvm-22-tools lld-22 "
      "libzstd-dev zlib1g-dev\n"
      "For LLVM and MLIR 22 outside ${LLVMJIT_LLVM_ROOT}, pass this to pip:\n"
      "  -Ccmake.define.LLVMJIT_LLVM_ROOT=<prefix>")
  endif()
endfunction()

find_program(LLVM_CONFIG llvm-config PATHS "${LLVMJIT_LLVM_ROOT}/bin" NO_DEFAULT_PATH)
require_dependency("${LLVM_CONFIG}" "LLVM 22")
execute_process(COMMAND "${LLVM_CONFIG}" --version OUTPUT_VARIABLE llvm_version
                OUTPUT_STRIP_TRAILING_WHITESPACE)
if(NOT llvm_version MATCHES "^22\\.")
  require_dependency(FALSE "LLVM 22 (${LLVM_CONFIG} is version ${llvm_version})")
endif()
find_library(MLIR_IR_LIBRARY libMLIRIR.a PATHS "${LLVMJIT_LLVM_ROOT}/lib" NO_DEFAULT_PATH)
require_dependency("${MLIR_IR_LIBRARY}" "MLIR 22")
find_program(MLIR_TBLGEN mlir-tblgen PATHS "${LLVMJIT_LLVM_ROOT}/bin" NO_DEFAULT_PATH)
require_dependency("${MLIR_TBLGEN}" "mlir-tblgen")
find_program(LLD ld.lld PATHS "${LLVMJIT_LLVM_ROOT}/bin" NO_DEFAULT_PATH)
require_dependency("${LLD}" "lld 22")
find_library(ZSTD_LIBRARY zstd)
require_dependency("${ZSTD_LIBRARY}" "zstd")
find_library(ZLIB_LIBRARY z)
require_dependency("${ZLIB_LIBRARY}" "zlib")

# Debian's CMake targets for MLIR lead to the shared LLVM, so the archives are named directly. lld
# needs them in no order and takes only what is used.
execute_process(COMMAND "${LLVM_CONFIG}" --link-static --libfiles orcjit passes native nvptx linker
                OUTPUT_VARIABLE llvm_archives COMMAND_ERROR_IS_FATAL ANY)
separate_arguments(llvm_archives UNIX_COMMAND "${llvm_archives}")
file(GLOB mlir_archives "${LLVMJIT_LLVM_ROOT}/lib/libMLIR*.a")

set(generated "${PROJECT_BINARY_DIR}/generated")
file(GLOB_RECURSE td_files CONFIGURE_DEPENDS mlir-dialects/*.td include/*.td)
function(tablegen input output)
  get_filename_component(folder "${generated}/${output}" DIRECTORY)
  file(MAKE_DIRECTORY "${folder}")
  add_custom_command(OUTPUT "${generated}/${output}" DEPENDS ${td_files} VERBATIM
    COMMAND "${MLIR_TBLGEN}" ${ARGN} --write-if-changed -I "${LLVMJIT_LLVM_ROOT}/include"
            -I "${PROJECT_SOURCE_DIR}/mlir-dialects" "${PROJECT_SOURCE_DIR}/${input}"
            -o "${generated}/${output}")
  set(generated_files ${generated_files} "${generated}/${output}" PARENT_SCOPE)
endfunction()

foreach(part IN ITEMS Dialect:dialect Attrs:attrdef Types:typedef Enums:enum
                      Interfaces:op-interface Ops:op)
  string(REPLACE ":" ";" part "${part}")
  list(GET part 0 name)
  list(GET part 1 generator)
  set(input mlir-dialects/Trace/TraceBase.td)
  if(name STREQUAL Ops)
    set(input mlir-dialects/Trace/TraceOps.td)
  endif()
  tablegen(${input} Trace/Trace${name}.h.inc -gen-${generator}-decls)
  tablegen(${input} Trace/Trace${name}.cpp.inc -gen-${generator}-defs)
endforeach()
foreach(stage IN ITEMS Transforms Conversion)
  tablegen(include/llvmjit/${stage}/Passes.td llvmjit/${stage}/Passes.h.inc
           -gen-pass-decls -name ${stage})
endforeach()

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS mlir-dialects/*.cpp lib/Support/*.cpp
     lib/Import/*.cpp lib/Transforms/*.cpp lib/Conversion/*.cpp lib/Jit/*.cpp)
set(cpu_pipelines "${PROJECT_SOURCE_DIR}/lib/Conversion/CpuPipelines.cpp")
list(REMOVE_ITEM core_sources "${cpu_pipelines}")
add_library(llvmjit_compiler OBJECT ${core_sources} ${generated_files})
target_include_directories(llvmjit_compiler PUBLIC mlir-dialects)
target_include_directories(llvmjit_compiler SYSTEM PUBLIC
                           "${generated}" "${LLVMJIT_LLVM_ROOT}/include")
target_link_libraries(llvmjit_compiler PUBLIC ${mlir_archives} ${llvm_archives}
                      "${ZSTD_LIBRARY}" "${ZLIB_LIBRARY}" pthread dl)
target_link_options(llvmjit_compiler PUBLIC "-B${LLVMJIT_LLVM_ROOT}/bin" -fuse-ld=lld
                    LINKER:--gc-sections,--as-needed,--exclude-libs,ALL,--build-id=sha1
                    "${PROJECT_SOURCE_DIR}/cmake/BuildId.ld")

# NVIDIA's math library is built into the core, so that no CUDA toolkit is needed at run time.
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c
          "import importlib.metadata as m; print(*(f.locate() for f in m.files('nvidia-nvvm') if f.name == 'libdevice.10.bc'), end='')"
  OUTPUT_VARIABLE libdevice ERROR_QUIET)
if(NOT libdevice)
  message(FATAL_ERROR "llvmjit cannot find libdevice. Run: ${Python_EXECUTABLE} -m pip install nvidia-nvvm")
endif()
configure_file("${libdevice}" libdevice.bc COPYONLY)
set_source_files_properties(lib/Jit/Ptx.cpp PROPERTIES OBJECT_DEPENDS "${PROJECT_BINARY_DIR}/libdevice.bc")

function(add_core name)
  add_library(${name} SHARED ${ARGN})
  target_link_libraries(${name} PRIVATE llvmjit_compiler)
  target_link_options(${name} PRIVATE LINKER:-z,defs,-Bsymbolic
                      "LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/core.map")
endfunction()

add_core(llvmjit_core ${cpu_pipelines})
install(TARGETS llvmjit_core LIBRARY DESTINATION llvmjit)

if(LLVMJIT_BUILD_TOOLS)
  add_executable(trace-opt tools/trace-opt/trace-opt.cpp ${cpu_pipelines})
  target_link_libraries(trace-opt PRIVATE llvmjit_compiler)
  # Preloaded, it takes the place of the core; see test/python/ops/test_gpu.py.
  add_core(llvmjit_emulator test/Emulator/Blocks.cpp test/Emulator/Pipelines.cpp)
  set_target_properties(llvmjit_emulator PROPERTIES OUTPUT_NAME llvmjit_core
                        LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/emulator")
  add_executable(machine-limits tools/bench/limits.cpp)
  target_compile_options(machine-limits PRIVATE -O3 -march=native)
  configure_file(test/lit.site.cfg.py.in test/lit.site.cfg.py @ONLY)
endif()
