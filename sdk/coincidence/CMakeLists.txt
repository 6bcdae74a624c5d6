cmake_minimum_required(VERSION 3.16)
project(coincidence CXX)

find_package(clop 0.1 REQUIRED)
add_executable(trigger trigger.cpp)
target_link_libraries(trigger PRIVATE clop::clop)
