// cicc has its own library and back end for each arch, so many of these give other PTX from the same text.
// Each built-in has a kernel of its own, so that a difference names it.
#define KERNEL(name, type, ...) extern "C" __global__ void of_##name(type *x) { x[0] = name(__VA_ARGS__); }
#define MATH1(name) KERNEL(name, double, x[1]) KERNEL(name##f, float, x[1])
#define MATH2(name) KERNEL(name, double, x[1], x[2]) KERNEL(name##f, float, x[1], x[2])
#define FAST1(name) KERNEL(name, float, x[1])
#define BITS1(name) KERNEL(name, unsigned, x[1])
#define BITS2(name) KERNEL(name, unsigned, x[1], x[2])

MATH1(acos) MATH1(acosh) MATH1(asin) MATH1(asinh) MATH1(atan) MATH1(atanh) MATH1(cbrt) MATH1(ceil) MATH1(cos)
MATH1(cosh) MATH1(cospi) MATH1(cyl_bessel_i0) MATH1(cyl_bessel_i1) MATH1(erf) MATH1(erfc) MATH1(erfcinv)
MATH1(erfcx) MATH1(erfinv) MATH1(exp) MATH1(exp10) MATH1(exp2) MATH1(expm1) MATH1(floor) MATH1(j0) MATH1(j1)
MATH1(lgamma) MATH1(log) MATH1(log10) MATH1(log1p) MATH1(log2) MATH1(logb) MATH1(nearbyint) MATH1(normcdf)
MATH1(normcdfinv) MATH1(rcbrt) MATH1(rint) MATH1(round) MATH1(rsqrt) MATH1(sin) MATH1(sinh) MATH1(sinpi)
MATH1(sqrt) MATH1(tan) MATH1(tanh) MATH1(tgamma) MATH1(trunc) MATH1(y0) MATH1(y1)

MATH2(atan2) MATH2(copysign) MATH2(fdim) MATH2(fmax) MATH2(fmin) MATH2(fmod) MATH2(hypot) MATH2(nextafter)
MATH2(pow) MATH2(remainder) MATH2(rhypot)

FAST1(__cosf) FAST1(__exp10f) FAST1(__expf) FAST1(__frcp_rn) FAST1(__frsqrt_rn) FAST1(__fsqrt_rz)
FAST1(__log10f) FAST1(__log2f) FAST1(__logf) FAST1(__saturatef) FAST1(__sinf) FAST1(__tanf)

BITS1(__brev) BITS1(__clz) BITS1(__ffs) BITS1(__popc) BITS1(__vabs2) BITS1(__vabs4) BITS1(__vabsss2)
BITS1(__vabsss4) BITS1(__vneg2) BITS1(__vneg4) BITS1(__vnegss2) BITS1(__vnegss4)

BITS2(__mul24) BITS2(__mulhi) BITS2(__rhadd) BITS2(__uhadd) BITS2(__umul24) BITS2(__umulhi) BITS2(__urhadd)
BITS2(__vabsdiffs2) BITS2(__vabsdiffs4) BITS2(__vabsdiffu2) BITS2(__vabsdiffu4) BITS2(__vadd2) BITS2(__vadd4)
BITS2(__vaddss2) BITS2(__vaddss4) BITS2(__vaddus2) BITS2(__vaddus4) BITS2(__vavgs2) BITS2(__vavgs4)
BITS2(__vavgu2) BITS2(__vavgu4) BITS2(__vcmpeq2) BITS2(__vcmpeq4) BITS2(__vcmpges2) BITS2(__vcmpges4)
BITS2(__vcmpgtu2) BITS2(__vcmpgtu4) BITS2(__vcmples2) BITS2(__vcmples4) BITS2(__vcmpltu2) BITS2(__vcmpltu4)
BITS2(__vcmpne2) BITS2(__vcmpne4) BITS2(__vhaddu2) BITS2(__vhaddu4) BITS2(__vmaxs2) BITS2(__vmaxs4)
BITS2(__vmaxu2) BITS2(__vmaxu4) BITS2(__vmins2) BITS2(__vmins4) BITS2(__vminu2) BITS2(__vminu4)
BITS2(__vsads2) BITS2(__vsads4) BITS2(__vsadu2) BITS2(__vsadu4) BITS2(__vseteq2) BITS2(__vseteq4)
BITS2(__vsetges2) BITS2(__vsetges4) BITS2(__vsetltu2) BITS2(__vsetltu4) BITS2(__vsub2) BITS2(__vsub4)
BITS2(__vsubss2) BITS2(__vsubss4) BITS2(__vsubus2) BITS2(__vsubus4)
