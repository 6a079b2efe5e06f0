#include <cstdio>

#include "gain.h"

extern "C" const char* label();

int main() { std::printf("%s %d\n", label(), gain()); }
