project('app', 'c', 'cpp', 'cuda')

executable('app', 'main.cpp', 'label.c', '../common/amplify.cu', include_directories: '../common', cuda_args: '-arch=sm_80')
