// Two sources of one name include this, so only their module ids keep these symbols apart.
#include <cassert>

#include "check.cuh"

namespace {
__device__ int base = BASE;
__global__ void anonymous(int *out) {
    assert(out);
    *out += base;
}
}

static __global__ void internal(int *out) { *out += 2 * BASE; }

template <class Function> __global__ void apply(Function function, int *out) { *out += function(); }

static void launch_all(int *out) {
    anonymous<<<1, 1>>>(out);
    internal<<<1, 1>>>(out);
    int captured = 4 * BASE;
    apply<<<1, 1>>>([=] __device__ { return captured; }, out);
}
