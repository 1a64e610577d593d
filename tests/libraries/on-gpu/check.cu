// A kernel of our own, a product from cuBLAS, and the module in argv[1], each with a known result.
#include <cstdio>
#include <cublas_v2.h>
#include <cuda.h>

__global__ void report(int *arch) {
#ifdef __CUDA_ARCH__
    *arch = __CUDA_ARCH__;
#endif
}

int main(int, char **argv) {
    struct Data { int arch, value; float a[4], b[4], product[4]; } *data;
    cudaDeviceProp gpu;
    if (cudaGetDeviceProperties(&gpu, 0) || cudaMallocManaged(&data, sizeof *data)) return 2;
    *data = {0, 21, {1, 3, 2, 4}, {5, 7, 6, 8}, {}};

    report<<<1, 1>>>(&data->arch);

    const float one = 1, zero = 0;
    cublasHandle_t blas;
    if (cublasCreate(&blas)) return 3;
    if (cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, 2, 2, 2, &one, data->a, 2, data->b, 2, &zero, data->product, 2)) return 4;

    CUmodule module;
    CUfunction scale;
    int *value = &data->value;
    void *arguments[] = {&value};
    if (cuModuleLoad(&module, argv[1]) || cuModuleGetFunction(&scale, module, "scale")) return 5;
    if (cuLaunchKernel(scale, 1, 1, 1, 1, 1, 1, 0, nullptr, arguments, nullptr) || cudaDeviceSynchronize()) return 6;

    const float *p = data->product;
    printf("%s: arch %d, product %g %g %g %g, scaled %d\n", gpu.name, data->arch, p[0], p[2], p[1], p[3], *value);
    const bool is_own_arch = data->arch == gpu.major * 100 + gpu.minor * 10;
    return !(is_own_arch && p[0] == 19 && p[2] == 22 && p[1] == 43 && p[3] == 50 && *value == 42);
}
