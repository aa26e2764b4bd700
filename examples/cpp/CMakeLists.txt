cmake_minimum_required(VERSION 3.22)
project(same_model LANGUAGES CXX)

find_package(tensorblame 0.1 REQUIRED)
add_executable(same_model same_model.cpp)
target_link_libraries(same_model PRIVATE tensorblame::tensorblame)
