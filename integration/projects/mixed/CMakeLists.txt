cmake_minimum_required(VERSION 3.18)
set(CMAKE_CUDA_ARCHITECTURES 80)
project(app C CXX CUDA)

add_executable(app main.cpp label.c ../common/amplify.cu)
target_include_directories(app PRIVATE ../common)
set_target_properties(app PROPERTIES CUDA_SEPARABLE_COMPILATION ON)
