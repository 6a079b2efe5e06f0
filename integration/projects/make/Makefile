CUDA_HOME ?= /usr/local/cuda
NVCCFLAGS = -g -arch=sm_80 -I$(CUDA_HOME)/include

app: main.o amplify.o
	$(CUDA_HOME)/bin/nvcc $(NVCCFLAGS) -L$(CUDA_HOME)/lib -Xlinker -rpath=$(CUDA_HOME)/lib $^ -o $@

%.o: ../common/%.cu ../common/gain.h
	$(CUDA_HOME)/bin/nvcc $(NVCCFLAGS) -c $< -o $@
