#define BASE 1
#include "../private.cuh"

#ifdef __CUDACC_RDC__
extern __device__ int from_the_other_source();
__global__ void linked(int *out) { *out = from_the_other_source(); }

extern "C" int across_sources() {
    return result_of([](int *out) { linked<<<1, 1>>>(out); });
}
#endif

extern "C" int first() { return result_of(launch_all); }
