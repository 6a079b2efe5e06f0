#pragma once
#define GAIN 3

extern "C" int gain();
extern "C" void amplify(float* values, int count);
