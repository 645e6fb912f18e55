cmake_minimum_required(VERSION 3.22)
project(llvmjit LANGUAGES C CXX)

option(LLVMJIT_BUILD_TOOLS "Build trace-opt and configure the lit tests" OFF)
set(LLVMJIT_PREBUILT_CORE "" CACHE FILEPATH
    "A libllvmjit_core.so to build the Python extension against, which then needs no LLVM")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
# libstdc++ 12 uses what it has itself deprecated.
add_compile_options(-Wall -Wno-deprecated-declarations -ffunction-sections -fdata-sections)
include_directories(include)

if(LLVMJIT_PREBUILT_CORE)
  add_library(llvmjit_core SHARED IMPORTED)
  set_target_properties(llvmjit_core PROPERTIES IMPORTED_LOCATION "${LLVMJIT_PREBUILT_CORE}")
  install(FILES "${LLVMJIT_PREBUILT_CORE}" DESTINATION llvmjit)
else()
  include(cmake/Core.cmake)
endif()
include(cmake/Host.cmake)
