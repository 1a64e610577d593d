#if 0
#include "unread.h"
#endif
#include "value.h"

extern "C" __attribute__((global)) void fill(int *out) { *out = VALUE; }

extern "C" __attribute__((global)) void hopper(int *out) {
#if __CUDA_ARCH__ >= 900
    *out = VALUE;
#endif
}
