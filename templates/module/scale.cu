// After you change a signature here, run `cargo fatbin bindings`.
extern "C" __global__ void scale(float *values, float factor, unsigned n) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) values[i] *= factor;
}
