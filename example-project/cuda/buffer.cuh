// Device memory that frees itself, and early returns on CUDA errors.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>

#define TRY(call)                               \
    do {                                        \
        cudaError_t status = (call);            \
        if (status != cudaSuccess) return status; \
    } while (0)

template <typename T>
class Buffer {
public:
    explicit Buffer(size_t count) : bytes_(count * sizeof(T)) {}
    Buffer(const Buffer &) = delete;
    Buffer &operator=(const Buffer &) = delete;
    ~Buffer() { cudaFree(data_); }

    cudaError_t zero() {
        TRY(cudaMalloc(&data_, bytes_));
        return cudaMemset(data_, 0, bytes_);
    }

    cudaError_t upload(const T *host) {
        TRY(cudaMalloc(&data_, bytes_));
        return cudaMemcpy(data_, host, bytes_, cudaMemcpyHostToDevice);
    }

    cudaError_t download(T *host) const { return cudaMemcpy(host, data_, bytes_, cudaMemcpyDeviceToHost); }

    T *get() const { return data_; }

private:
    T *data_ = nullptr;
    size_t bytes_;
};
