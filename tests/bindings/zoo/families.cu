#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <stdint.h>

// Another source has a struct of this name.
struct Result { float value; };
extern "C" __global__ void report(Result *result) { result->value = 1; }

#define FILL(T, NAME) extern "C" __global__ void fill_##NAME(T *out, T value) { out[threadIdx.x] = value; }
FILL(float, f32) FILL(int64_t, i64) FILL(__half, f16) FILL(__nv_fp8_e4m3, f8_e4m3)

#define CAST(A, B, NAME) extern "C" __global__ void cast_##NAME(const A *in, B *out) { *out = B(*in); }
CAST(float, int64_t, f32_i64) CAST(int64_t, float, i64_f32)

template <class T> struct Wider { using Type = double; };
template <> struct Wider<int> { using Type = int64_t; };
template <class T, int N, bool NEGATE> __global__ void sum(const T *in, typename Wider<T>::Type *out) {
    for (int i = 0; i < N; i++) *out += NEGATE ? -in[i] : in[i];
}
template __global__ void sum<float, 4, false>(const float *, double *);
template __global__ void sum<int, 2, true>(const int *, int64_t *);

// Rust has one type for both of these.
template <class T> __global__ void same(T *) {}
template __global__ void same<signed char>(signed char *);
template __global__ void same<char>(char *);

// No body here shows the layout of this struct, so it must not be taken for another source's.
struct Inner { double weights[8]; };
extern "C" __global__ void unread(const Inner *) {}

// cicc's C has integers for these enums, and the kernel's result is not spelled `void`.
enum class Speed : uint8_t { Slow, Quick };
typedef struct { Speed speed; } Gear;
namespace parts { struct Axle { Speed turning; __device__ int get() const { return 1; } }; }
struct Wheel : parts::Axle { enum class Tyre : int16_t { Flat = 3 } tyre; Gear gear; };
template <class> using Nothing = void;
template <class T> __global__ Nothing<T> roll(Wheel wheel, T *out) { *out = wheel.get() + (int)wheel.tyre; }
template __global__ void roll(Wheel, int *);
