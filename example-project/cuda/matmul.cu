// The product of two square matrices, a tile at a time.
#include "buffer.cuh"

constexpr int TILE = 16;

__global__ void matmul(const float *a, const float *b, float *product, int n) {
    __shared__ float a_tile[TILE][TILE], b_tile[TILE][TILE];
    const int x = threadIdx.x, y = threadIdx.y;
    const int row = blockIdx.y * TILE + y, column = blockIdx.x * TILE + x;
    float sum = 0;
    for (int start = 0; start < n; start += TILE) {
        a_tile[y][x] = row < n && start + x < n ? a[row * n + start + x] : 0;
        b_tile[y][x] = column < n && start + y < n ? b[(start + y) * n + column] : 0;
        __syncthreads();
        for (int k = 0; k < TILE; ++k) sum += a_tile[y][k] * b_tile[k][x];
        __syncthreads();
    }
    if (row < n && column < n) product[row * n + column] = sum;
}

extern "C" int gpu_matmul(const float *a, const float *b, float *product, int n) {
    const size_t cells = size_t(n) * n;
    Buffer<float> device_a(cells), device_b(cells), device_product(cells);
    TRY(device_a.upload(a));
    TRY(device_b.upload(b));
    TRY(device_product.zero());
    const int tiles = (n + TILE - 1) / TILE;
    matmul<<<dim3(tiles, tiles), dim3(TILE, TILE)>>>(device_a.get(), device_b.get(), device_product.get(), n);
    TRY(cudaGetLastError());
    return device_product.download(product);
}
