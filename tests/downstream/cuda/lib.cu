#include "total.cuh"

__global__ void fill(int *out) { *out = TOTAL; }

extern "C" int total(int *out) {
    if (out) fill<<<1, 1>>>(out);
    return TOTAL;
}
