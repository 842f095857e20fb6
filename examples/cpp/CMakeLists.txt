cmake_minimum_required(VERSION 3.19)
project(align LANGUAGES CXX)

find_package(jrf CONFIG REQUIRED)

add_executable(align align.cpp)
target_compile_features(align PRIVATE cxx_std_17)
target_link_libraries(align PRIVATE jrf::jrf)
