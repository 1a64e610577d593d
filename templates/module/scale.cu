// `extern "C"` keeps the name that Rust looks the kernel up by.
extern "C" __global__ void scale(float *values, float factor, unsigned n) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) values[i] *= factor;
}
