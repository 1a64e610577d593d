#include <cassert>
#include <cstdio>
extern __shared__ int dynamic[];
extern __device__ int variable;
__device__ int function(int);
__global__ void kernel(void **out, cudaGraphConditionalHandle handle) {
    assert(out);
    printf("%d", function(variable + dynamic[1]));
    free(*out);
    *out = malloc(4);
    cudaGraphSetConditional(handle, 1);
}
