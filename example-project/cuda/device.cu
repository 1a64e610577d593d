// Which GPU this is, and which of the images the driver chose for it.
#include <cstring>

#include "buffer.cuh"

struct Device {
    char name[256];
    int major, minor;
};

__global__ void compiled_arch(int *arch) {
#ifdef __CUDA_ARCH__
    *arch = __CUDA_ARCH__ / 10;
#endif
}

// Sets `found` to 0 where there is no driver or no GPU, which is not an error.
extern "C" int gpu_find(Device *device, int *found) {
    int driver = 0, count = 0;
    cudaDriverGetVersion(&driver);
    const cudaError_t counted = cudaGetDeviceCount(&count);
    *found = driver != 0 && counted != cudaErrorNoDevice && counted != cudaErrorStubLibrary;
    if (!*found) return cudaSuccess;
    TRY(counted);
    cudaDeviceProp properties;
    TRY(cudaGetDeviceProperties(&properties, 0));
    std::memcpy(device->name, properties.name, sizeof device->name);
    device->major = properties.major;
    device->minor = properties.minor;
    return cudaSuccess;
}

extern "C" int gpu_compiled_arch(int *arch) {
    Buffer<int> cell(1);
    TRY(cell.zero());
    compiled_arch<<<1, 1>>>(cell.get());
    TRY(cudaGetLastError());
    return cell.download(arch);
}

extern "C" const char *gpu_error_text(int status) { return cudaGetErrorString(cudaError_t(status)); }
