#pragma once

// Gives `launch` an int on the device, and returns what it leaves there, or -1 after any error.
template <class Launch> int result_of(Launch launch) {
    int *cell = nullptr, value = -1;
    if (cudaMalloc(&cell, sizeof value) != cudaSuccess) return -1;
    cudaMemset(cell, 0, sizeof value);
    launch(cell);
    bool failed = cudaGetLastError() != cudaSuccess;
    failed |= cudaMemcpy(&value, cell, sizeof value, cudaMemcpyDeviceToHost) != cudaSuccess;
    cudaFree(cell);
    return failed ? -1 : value;
}
