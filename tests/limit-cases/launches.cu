// Launches as people write them. Each one that fits no GPU names its kernel after `BAD`, with the size
// that it asks for. No other launch may be reported.
#include <cstdio>
#define BIG (2 * 1024)
#define MIN(a, b) ((a) < (b) ? (a) : (b))

template <class T, int B> __global__ void __launch_bounds__(B) tile(T *p) { *p = 1; }
template <class T> __global__ void __launch_bounds__(sizeof(T) == 8 ? 64 : 512) deduced(T *p) { *p = 1; }
__global__ void __launch_bounds__(64) overloaded(int *p) { *p = 1; }
__global__ void overloaded(float *p) { *p = 1; }
__global__ void elsewhere(int *p);
template <int B> __global__ void instance(int *p);
__global__ void opted_in_elsewhere(int *p) { *p = 1; }
__global__ void opted_in_first(int *p) { *p = 1; }
extern "C" __global__ void plain() { printf("x"); }
static __global__ void twin(int *p) { *p = 1; }
namespace {
__global__ void __launch_bounds__(32) hidden(int *p) { *p = 1; }
}
template <class F> __global__ void apply(F f) { f(); }

struct Storage { float at[20000]; };
struct Wide { static constexpr int THREADS = 200; };
struct Narrow { static constexpr int THREADS = 20; };
constexpr int N = 128;
namespace config {
enum { WIDE = N * 2 };
}

template <int N> constexpr int squared() { return N * N; }
template <int B = 1024, class T> void by_default(T *p) { tile<T, B><<<1, 40>>>(p); }  // BAD tile<char, 16>: 40
void defaults(char *p) { by_default(p); by_default<16>(p); }
template <class T> void never_instantiated(T *p) { tile<T, 64><<<1, 1024>>>(p); }
inline void never_called(int *p) { overloaded<<<1, 999>>>(p); }
template <class T> void by_type(T *p) {
    if constexpr (sizeof(T) == 4) deduced<<<1, 512>>>(p);
    else deduced<<<1, 64>>>(p);
}
template <class T> void instantiated(T *p) { tile<T, 32><<<1, 33>>>(p); }  // BAD tile<float, 32>: 33

void set_up(int *p) {
    cudaFuncSetAttribute(opted_in_first, cudaFuncAttributeMaxDynamicSharedMemorySize, 50000);
    opted_in_first<<<1, 1>>>(p);
}

void good(int *p, float *f, double *d, int n) {
    tile<int, 64><<<1, 64>>>(p);
    tile<int, 1024><<<1, 1024>>>(p);
    overloaded<<<1, 1024>>>(f);
    twin<<<1, 1024>>>(p);
    elsewhere<<<1, 128>>>(p);
    instance<1024><<<1, 512>>>(p);
    by_type(f), by_type(d);
    if (N > 1000) overloaded<<<1, BIG>>>(p);
    int threads = BIG;
    if (n < threads) threads = n;
    overloaded<<<1, threads>>>(p);
    for (int N = n; N > 0; N /= 2) overloaded<<<1, N>>>(p);
    auto hidden = n ? tile<int, 1024> : twin;
    hidden<<<1, 128>>>(p);
    apply<<<1, 1>>>([=] __host__ __device__() { *p = n; });
    opted_in_first<<<1, 1, 50000>>>(p);
    opted_in_elsewhere<<<1, 1, 50000>>>(p);
    puts("(__cudaPushCallConfiguration(1, 2048)) ? (void)0 : plain()");
}

void bad(int *p, float *f, double *d, int n) {
    instantiated(f);
    tile<int, 64><<<1, 65>>>(p);                // BAD tile<int, 64>: 65
    overloaded<<<n, N>>>(p);                    // BAD overloaded: 128
    deduced<<<n, config::WIDE>>>(d);            // BAD deduced<double>: 256
    overloaded<<<n, Wide::THREADS>>>(p);        // BAD overloaded: 200
    plain<<<n, 1, 4096 * sizeof(float4)>>>();   // BAD plain: 65536
    instance<64><<<1, 512>>>(p);                // BAD instance<64>: 512
    dim3 grid(n), block(32, 33);
    plain<<<grid, block>>>();                   // BAD plain: 1056
    hidden<<<1, MIN(BIG, 100), 0, 0>>>(p);      // BAD hidden: 100
    elsewhere<<<1, {16, 16}>>>(p);              // BAD elsewhere: 256
    auto pointer = tile<int, 64>;
    pointer<<<1,                                // BAD tile<int, 64>: 96
              96>>>(p + n);
    plain<<<1, dim3(1, 1, 128)>>>();            // BAD plain: 128
    plain<<<1, n, sizeof(Storage)>>>();         // BAD plain: 80000
    plain<<<1, 1, squared<300>()>>>();          // BAD plain: 90000
    [&] { plain<<<1, BIG>>>(); }();             // BAD plain: 2048
}
