#include "check.cuh"

__global__ void sum_of_squares(int *out) { atomicAdd(out, threadIdx.x * threadIdx.x); }

extern "C" int plain() {
    return result_of([](int *out) { sum_of_squares<<<1, 4>>>(out); });
}
