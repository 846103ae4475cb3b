cmake_minimum_required(VERSION 3.16)
project(uses_reel CXX)

find_package(reel 0.1 REQUIRED)
add_executable(app ${SOURCE})
target_link_libraries(app reel::reel)
