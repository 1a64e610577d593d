#define BASE 100
#include "../private.cuh"

__device__ int from_the_other_source() { return base + 1; }

extern "C" int second() { return result_of(launch_all); }
