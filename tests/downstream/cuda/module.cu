extern "C" __global__ void zero(int *out) { *out = 0; }
