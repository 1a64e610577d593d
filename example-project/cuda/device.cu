// Which GPU this is, and which of the images the driver chose for it.
#include <cstring>
#ifdef __linux__
#include <dlfcn.h>
#endif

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

// The runtime refuses an older driver before it looks for a GPU, so ask the driver itself.
static bool driver_sees_no_gpu() {
#ifdef __linux__
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    const auto init = reinterpret_cast<int (*)(unsigned)>(driver ? dlsym(driver, "cuInit") : nullptr);
    return init && init(0) == cudaErrorNoDevice;  // The two APIs give this error the same number.
#else
    return false;
#endif
}

// Sets `found` to 0 where there is no driver or no GPU, which is not an error.
extern "C" int gpu_find(Device *device, int *found) {
    int driver = 0, count = 0;
    cudaDriverGetVersion(&driver);
    const cudaError_t counted = cudaGetDeviceCount(&count);
    *found = driver != 0 && counted != cudaErrorNoDevice && counted != cudaErrorStubLibrary;
    if (counted == cudaErrorInsufficientDriver && driver_sees_no_gpu()) *found = 0;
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
