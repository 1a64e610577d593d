// The forms that a C function takes in a CUDA source.
#include <cuda_fp16.h>
#include <stdint.h>

namespace forms {
enum class Mode : uint8_t { Off, Fast = 4 };
struct __align__(16) Options { float dt = 1.5f; int sizes[2 * 3], *next; Mode mode; };
}
typedef struct { int a; float b; } Pair;
using index_t = int64_t;
typedef int (*Callback)(int);
union Either { int i; float f; };
struct Scales { __half2 pair; };
typedef enum { Fine, Failed = -1 } Status;
struct device_info { Status last; };
struct c_context { virtual ~c_context(); };

#define RUN(T, NAME) extern "C" int run_##NAME(const T *x, T k, index_t n) { return n; }
RUN(float, f32) RUN(__half, f16)

extern "C" int declared_first(int);
int declared_first(int type) { return type; }
extern "C" {
cudaError_t forms_sum(forms::Options options, const Pair &pair, Pair more, Callback, int out[2], size_t n) {
    out[0] = options.sizes[5] + (int)options.mode + pair.a + (int)more.b + n;
    return cudaSuccess;
}
const char *forms_name() noexcept { return "forms"; }
void forms_nothing(void) {}
void forms_union(Either) {}
// The copy constructor of `__half2` makes C++ pass it through a hidden pointer.
void forms_half2(__half2) {}
void forms_holds_half2(Scales) {}
Status device_info(struct device_info *, const Scales *, c_context *) { return Fine; }
}
extern "C" __global__ void not_a_function(int *p) { *p = 1; }
extern "C" __device__ int nor_this(int p) { return p; }
