// Every kind of type, and names that Rust cannot take as they are.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <stdint.h>

enum class Mode : uint8_t { Off, Fast = 4 };
enum Plain { Down = -1, Level };
struct Inner { float3 v; char c; };
namespace ns {
struct __align__(16) Params { int n; Inner in[2]; const float *p; bool type; int grid[2][3]; __half h; };
__constant__ Params current;
}
union Either { int i; float f; };
struct Bits { int a : 3, b : 5; };
#pragma pack(push, 1)
struct Packed { char c; int i; };
#pragma pack(pop)
struct Node { Node *next; int value; };
struct Undefined;
struct Result { int code; };
__device__ int counter;

extern "C" __global__ void scalars(int64_t *out, Mode mode, Plain plain, bool b, size_t n, signed char c, double d,
                                   __half h, __nv_bfloat16 bf, __nv_fp8_e4m3 f8, half2 pair, dim3 dims) {
    *out = (int)mode + plain + b + n + c + (int)d + (int)h + (int)bf + (int)f8 + (int)pair.y + dims.z;
}
extern "C" __global__ void structs(int *out, ns::Params params, Either either, Bits bits, Packed packed, Result result) {
    *out = params.grid[1][2] + params.in[1].c + ns::current.n + either.i + bits.b + packed.i + result.code + ++counter;
}
extern "C" __global__ void pointers(int &out, const void *any, const Node *node, Undefined *, float **, int (*rows)[4]) {
    out = !any + (node ? node->value : 10) + (rows ? rows[1][0] : 100);
}
extern "C" __global__ void match(int self, int stream, int config, int Mode) { counter = self; }
extern "C" __global__ void load() {}
__global__ void overloaded(int *out) { *out = 1; }
__global__ void overloaded(float *out) { *out = 2; }
namespace a { __global__ void twin(int *out) { *out = 1; } }
namespace b { __global__ void twin(int *out) { *out = 2; } }

#if __CUDA_ARCH__ >= 800
extern "C" __global__ void ampere(int *out) { *out = 8; }
#else
extern "C" __global__ void turing(int *out) { *out = 7; }
#endif

extern "C" __global__ void tiled(int *out) {
    extern __shared__ int tile[];
    tile[20000] = 5;
    __syncthreads();
    *out = tile[20000];
}

// cicc's C has other names and types for these than the source has.
enum class Letter : char { A = 'a' };
enum class Mask : uint64_t { All = ~0ull };
enum context { Current };
struct Base { int first; };
struct Derived : Base { Mode modes[2]; __device__ int get() const { return first; } };
struct Mixed { int *p; union { int i; float f; }; };
__device__ const float *table;
__device__ float *const fixed = nullptr;
extern "C" __global__ void renamed(int *out, Derived derived, Letter, Mask, context, const Mixed *mixed, int (*)(float)) {
    *out = derived.get() + mixed->i + *table + !fixed;
}

enum class Grade : uint8_t { Low, High };
enum class Side : int16_t { Left = -1, Right };
struct Particle { struct { float x, y; } position; struct { int i, j; } cell; Side side; };
__constant__ Grade level;
__device__ struct { int calls; } totals;
extern "C" __global__ void restored(Particle particle, int *out) {
    *out = particle.cell.i + (int)level + totals.calls;
}
