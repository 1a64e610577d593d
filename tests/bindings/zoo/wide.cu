// cicc's C writes `__int128` as `long long`. Windows has no such type.
typedef unsigned __int128 Sum;
struct Counter { __int128 value; char tag; };
template <class T> struct Holder { T value; char tag; };
extern "C" __global__ void add(Sum *sum, __int128 step, Counter *counter, Holder<__int128> *holder) {
    *sum = step + counter->tag + holder->tag;
}
