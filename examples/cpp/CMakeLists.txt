cmake_minimum_required(VERSION 3.22)
project(run_engine LANGUAGES CXX)

find_package(octavo REQUIRED)
add_executable(run_engine run_engine.cc)
target_link_libraries(run_engine PRIVATE octavo::octavo)
