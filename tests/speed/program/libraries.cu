// CUB and Thrust put the list of archs into the names of their kernels.
#include <cub/device/device_reduce.cuh>
#include <thrust/execution_policy.h>
#include <thrust/sequence.h>

#include "check.cuh"

extern "C" int libraries() {
    return result_of([](int *out) {
        int *numbers = nullptr;
        void *scratch = nullptr;
        size_t size = 0;
        cudaMalloc(&numbers, 100 * sizeof(int));
        thrust::sequence(thrust::device, numbers, numbers + 100, 1);
        cub::DeviceReduce::Sum(scratch, size, numbers, out, 100);
        cudaMalloc(&scratch, size);
        cub::DeviceReduce::Sum(scratch, size, numbers, out, 100);
    });
}
