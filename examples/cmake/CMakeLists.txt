cmake_minimum_required(VERSION 3.24)
project(expert LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 17)

# The kernel is CUDA where there is nvcc, and plain C++ elsewhere.
include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  if("$ENV{LAB_DEVICE}" STREQUAL "cuda" AND NOT DEFINED ENV{CUDAARCHS})
    set(CMAKE_CUDA_ARCHITECTURES native)
  endif()
  set(CMAKE_CUDA_STANDARD 17)
  enable_language(CUDA)
else()
  set_source_files_properties(src/expert.cu PROPERTIES LANGUAGE CXX)
endif()

find_path(DOCTEST_INCLUDE doctest/doctest.h REQUIRED)

add_executable(test_expert tests/test_expert.cpp src/expert.cu)
target_include_directories(test_expert PRIVATE src ${DOCTEST_INCLUDE})

add_executable(adapter adapter/adapter.cpp src/block.cpp src/expert.cu)
target_include_directories(adapter PRIVATE src)
set_source_files_properties(src/block.cpp PROPERTIES COMPILE_OPTIONS -O2)
