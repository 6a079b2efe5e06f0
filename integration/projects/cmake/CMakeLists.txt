cmake_minimum_required(VERSION 3.18)
set(CMAKE_CUDA_ARCHITECTURES 80 90)
project(app CUDA CXX)

add_executable(app ../common/main.cu ../common/amplify.cu)
target_include_directories(app PRIVATE ../common)
