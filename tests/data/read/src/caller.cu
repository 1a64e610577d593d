// A kernel that needs a device link. The macros keep two builds of this file apart.
__device__ int FUNCTION(int);

extern "C" __global__ void KERNEL(int *out) { *out = FUNCTION(*out); }
