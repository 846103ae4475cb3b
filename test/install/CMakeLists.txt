cmake_minimum_required(VERSION 3.16)
project(uses_reel CXX)

find_package(reel 0.1 REQUIRED)
add_executable(tour ../../docs/examples/tour.cpp)
target_link_libraries(tour reel::reel)
