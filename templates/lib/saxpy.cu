#include <cuda_runtime.h>

__global__ void saxpy(int n, float a, const float *x, float *y) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}

// Sets y to a * x + y on the GPU. Returns a cudaError_t.
extern "C" int launch_saxpy(int n, float a, const float *x, float *y) {
    const size_t bytes = n * sizeof(float);
    float *device = nullptr;
    cudaError_t status = cudaMalloc(&device, 2 * bytes);
    if (!status) status = cudaMemcpy(device, x, bytes, cudaMemcpyHostToDevice);
    if (!status) status = cudaMemcpy(device + n, y, bytes, cudaMemcpyHostToDevice);
    if (!status) {
        saxpy<<<(n + 255) / 256, 256>>>(n, a, device, device + n);
        status = cudaGetLastError();
    }
    if (!status) status = cudaMemcpy(y, device + n, bytes, cudaMemcpyDeviceToHost);
    cudaFree(device);
    return status;
}
