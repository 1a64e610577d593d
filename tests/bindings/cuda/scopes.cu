// A name means what C++ takes it for at the place where it is used.
#include <cuda_fp16.h>
#include <stdint.h>

typedef float real;
struct Traits { using half = double; using uint = uint64_t; };
static int unrelated() { typedef double real; return '{' + R"(})"[0]; }
namespace narrow { constexpr int N = 3; struct Shape { int sizes[N]; }; }
namespace wide { constexpr int N = 5; struct Shape { int sizes[N]; }; struct float3 { double x, y, z; }; }
namespace hidden { struct Handle { int secret; }; }
namespace used { inline namespace v1 { struct Tile { int16_t side[narrow::N]; }; } }
using namespace used;
struct Handle;
enum Kind { First, Shifted = 1 << 3, Same = Shifted, Next, Last = ~0u >> 1 };
typedef struct { int a; } Plain, *PlainPointer;
template <class T> struct Box { T value; };
struct Methods {
    int a;
    static int make() { return 1; }
    Methods() : a{1}, b{2} {}
    __device__ int twice() const { return 2 * a; }
    bool operator<(const Methods &other) const { return a < other.a; }
    enum Inner { Only } inner;
private:
    [[maybe_unused]] int b;
    double c[sizeof(real) / 2];
};
struct Owner { int *p; ~Owner() {} };
struct Virtual { virtual void f() {} int a; };

extern "C" void scopes_names(real, half, uint32_t, narrow::Shape, wide::Shape, wide::float3, Handle *, Tile) {}
extern "C" auto scopes_trailing(Kind, PlainPointer, Box<int> *, [[maybe_unused]] Methods methods) -> real { return 1; }
extern "C" int scopes_try(Virtual *) try { return unrelated(); } catch (...) { return 0; }
extern "C" void scopes_owner(Owner) {}
extern "C" void scopes_twin(int) {}
namespace wide { void scopes_twin(double) { if (scopes_try(nullptr)) {} } }

constexpr uint32_t INVALID = (uint32_t)-1;
enum class Id : uint32_t { None = INVALID, Cast = (uint8_t)257, Top = 1u << 31 };
enum Flags { Low = 1, High = 1 << 31 };
struct Body { float mass; float4 position; struct { int i, j; } cell; };
extern "C" void scopes_values(Id, Flags, Body) {}
