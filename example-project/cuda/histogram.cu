// How often each byte value occurs. Each block counts in shared memory, then adds to the total.
#include "buffer.cuh"

constexpr int BINS = 256;

__global__ void histogram(const unsigned char *bytes, size_t length, unsigned *counts) {
    __shared__ unsigned block_counts[BINS];
    block_counts[threadIdx.x] = 0;
    __syncthreads();
    for (size_t i = blockIdx.x * BINS + threadIdx.x; i < length; i += gridDim.x * BINS) {
        atomicAdd(&block_counts[bytes[i]], 1);
    }
    __syncthreads();
    atomicAdd(&counts[threadIdx.x], block_counts[threadIdx.x]);
}

extern "C" int gpu_histogram(const unsigned char *bytes, size_t length, unsigned *counts) {
    Buffer<unsigned char> device_bytes(length);
    Buffer<unsigned> device_counts(BINS);
    TRY(device_bytes.upload(bytes));
    TRY(device_counts.zero());
    histogram<<<64, BINS>>>(device_bytes.get(), length, device_counts.get());
    TRY(cudaGetLastError());
    return device_counts.download(counts);
}
