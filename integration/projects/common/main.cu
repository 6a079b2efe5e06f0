#include <cstdio>

#include "gain.h"

// Needs no GPU: the kernel is linked, but not launched.
int main() { std::printf("gain %d\n", gain()); }
