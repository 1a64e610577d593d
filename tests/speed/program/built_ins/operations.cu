// Operations that a compiler might lower differently for each arch, with the same text for all.
#include <cuda_fp16.h>

template <class T> __global__ void library(T *x) {
    T v = x[threadIdx.x];
    x[0] = sin(v) + cos(v) + tan(v) + exp(v) + log(v) + pow(v, x[1]) + erf(v) + tanh(v) + sqrt(v) + rsqrt(v);
    x[1] = cbrt(v) + lgamma(v) + atan2(v, x[2]) + fmod(v, x[3]) + fmin(v, x[4]) + rint(v) + normcdf(v) + 1 / v;
}
template __global__ void library(float *);
template __global__ void library(double *);

struct __align__(32) Wide { float lanes[8]; };

__global__ void __launch_bounds__(256, 2) memory(const Wide *__restrict__ in, Wide *out, __half2 *h, long *n) {
    __shared__ float tile[256];
    Wide wide = in[threadIdx.x];
    for (int i = 0; i < 8; i++) wide.lanes[i] = wide.lanes[i] * wide.lanes[7 - i] + 1;
    tile[threadIdx.x] = __shfl_xor_sync(~0u, wide.lanes[0], 1);
    __syncthreads();
    out[threadIdx.x] = wide;
    atomicAdd(&out->lanes[1], tile[255 - threadIdx.x]);
    h[0] = __hfma2(h[1], h[2], h2exp(h[3]));
    n[0] = n[1] / n[2] + __popcll(n[3]) + __reduce_add_sync(~0u, unsigned(n[4])) + min(n[5], n[6]);
}
