cmake_minimum_required(VERSION 3.24)
project(model LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 17)

# The kernels are CUDA where there is nvcc, and plain C++ elsewhere.
include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_STANDARD 17)
  enable_language(CUDA)
else()
  set_source_files_properties(src/model.cu PROPERTIES LANGUAGE CXX)
endif()

add_library(model SHARED src/model.cu)
target_include_directories(model PUBLIC src)

add_executable(server src/server.cpp)
target_link_libraries(server model)

enable_testing()
find_path(DOCTEST_INCLUDE doctest/doctest.h REQUIRED)
add_executable(test_model tests/test_model.cpp)
target_include_directories(test_model PRIVATE ${DOCTEST_INCLUDE})
target_link_libraries(test_model model)
add_test(NAME test_model COMMAND test_model)
