cmake_minimum_required(VERSION 3.22)
project(run_module LANGUAGES CXX)

add_subdirectory(../../libtorch octavo_torch)
add_executable(run_module run_module.cc)
target_link_libraries(run_module PRIVATE octavo::torch)
