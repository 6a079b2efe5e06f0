CPPFLAGS = -I../common
NVCCFLAGS = -arch=sm_80

app: main.o label.o amplify.o device.o
	nvcc $(NVCCFLAGS) --no-device-link $^ -o $@

device.o: amplify.o
	nvcc $(NVCCFLAGS) -dlink $< -o $@

amplify.o: ../common/amplify.cu ../common/gain.h
	nvcc $(NVCCFLAGS) -dc $< -o $@
