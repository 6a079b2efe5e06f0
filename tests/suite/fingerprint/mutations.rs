//! Small changes of device code that a fingerprint could overlook. They follow the CUDA programming
//! guide's lists of qualifiers, attributes, pragmas and built-ins, and the hints that LLVM acts on.

pub const SOURCE: &str = r#"#include <cassert>
#include <cstdio>
enum Step { NONE, ONE, TWO };
struct Pair { char tag; int value; };
struct Quad { float x, y, z, w; };
struct Bits { unsigned low : 3; unsigned high : 5; };
struct Shape { __device__ virtual int sides() { return 3; } __device__ virtual int faces() { return 1; } };
__constant__ int table[4] = {1, 2, 3, 4};
__device__ float bias = 0.5f;
__device__ int unread = 1;
__device__ const char label[] = "label";
constexpr int scale = 3;
__device__ int opaque(int x);
static __device__ int helper(int x) { return x * x + table[x & 3]; }
__device__ int (*pointer)(int) = helper;
__device__ __noinline__ int opaque(int x) { return x ^ table[x & 3]; }
template <int N> __global__ void fill(int* out) { *out = N; }
template __global__ void fill<1>(int*);
__global__ void first(float* out, const float* in, int n, Pair pair, Quad* quads, Bits bits, Shape* shape) {
  __shared__ float tile[64];
  static int calls = 0;
  int local[8] = {};
  /*hint*/
  /*loop*/
  for (int i = 0; i < n; ++i) out[i] = in[i] * in[0] + bias;
  tile[threadIdx.x] = in[n / 4] / 3.f;
  __syncthreads();
  if (n > 100) /*likely*/ { out[1] = sinf(tile[n]); }
  local[n & 7] = ++calls;
  quads[0] = quads[1];
  out[2] = helper(n) + opaque(n) + opaque(n) + pair.value + bits.high + TWO * scale + local[bits.low] + label[n];
  switch (n) { case 1: out[3] = 1; break; case 2: out[4] = 2; break; default: /*default*/ break; }
  asm("add.s32 %0, %0, 1;" : "+r"(n));
  atomicAdd(out, shape->sides());
  new (shape) Shape;
  printf("%d", n);
}
struct Limit { short before; int least; };
constexpr __device__ int least[1] = {0};
__global__ void hinted(int* out, int n, int m) {
  const int weights[3] = {5, 6, 7};
  if (n < least[0] || m < (int)(size_t)&((Limit*)0)->least) __builtin_unreachable();
  *out = n / 4 + weights[m % 3] + (m > 2);
}
__global__ void second(int* out) { *out = [&](int x) { return x + *out; }(2); }
int on_host() { return 41; }
"#;

/// A text that stands once in the source, and what takes its place.
#[rustfmt::skip]
pub const MUTATIONS: &[(&str, &str)] = &[
    // A kernel's attributes and parameters.
    ("void first", "void __launch_bounds__(64) first"),
    ("void first", "void __launch_bounds__(64, 2) first"),
    ("void first", "void __launch_bounds__(64, 2, 4) first"),
    ("void first", "void __maxnreg__(32) first"),
    ("void first", "void __cluster_dims__(2, 1, 1) first"),
    ("void first", "void __block_size__((64, 1, 1)) first"),
    ("__global__ void second", "extern \"C\" __global__ void second"),
    ("__global__ void second", "static __global__ void second"),
    ("__global__ void second", "inline __global__ void second"),
    ("__global__ void second", "__attribute__((weak)) __global__ void second"),
    ("__global__ void second", "__attribute__((visibility(\"hidden\"))) __global__ void second"),
    ("Pair pair,", "const __grid_constant__ Pair pair,"),
    ("float* out, const float* in", "float* __restrict__ out, const float* __restrict__ in"),
    ("const float* in", "const volatile float* in"),
    ("fill<1>(int*);", "fill<2>(int*);"),
    // A device function's attributes.
    ("static __device__ int helper", "static __device__ __noinline__ int helper"),
    ("__noinline__ int opaque", "__forceinline__ int opaque"),
    ("__noinline__ int opaque", "__inline_hint__ int opaque"),
    ("__noinline__ int opaque", "int opaque"),
    ("int opaque(int x);", "__attribute__((const)) int opaque(int x);"),
    ("int opaque(int x);", "__attribute__((pure)) int opaque(int x);"),
    ("int opaque(int x);", "__nv_pure__ int opaque(int x);"),
    ("int opaque(int x);", "__attribute__((cold)) int opaque(int x);"),
    ("int on_host", "__attribute__((used)) __device__ int kept() { return 1; } int on_host"),
    ("int on_host", "__device__ int exported() { return 1; } int on_host"),
    ("int on_host", "__host__ __device__ int on_host"),
    // Variables and where they live.
    ("{1, 2, 3, 4}", "{1, 2, 3, 5}"),
    ("__constant__ int table", "__device__ int table"),
    ("__constant__ int table", "__constant__ const int table"),
    ("__constant__ int table", "__constant__ __align__(32) int table"),
    ("__device__ float bias", "__managed__ float bias"),
    ("__device__ float bias", "__device__ volatile float bias"),
    ("__device__ float bias", "static __device__ float bias"),
    ("bias = 0.5f", "bias = -0.5f"),
    ("unread = 1", "unread = 2"),
    ("\"label\"", "\"lapel\""),
    ("(int) = helper", "(int) = opaque"),
    ("scale = 3", "scale = 4"),
    ("tile[64]", "tile[128]"),
    ("__shared__ float tile[64]", "extern __shared__ float tile[]"),
    ("__shared__ float tile", "__shared__ __align__(16) float tile"),
    ("calls = 0", "calls = 1"),
    ("int local[8]", "alignas(32) int local[8]"),
    ("int local[8]", "volatile int local[8]"),
    // Types.
    ("NONE, ONE", "NONE, HALF, ONE"),
    ("char tag;", "char tag; int added;"),
    ("int value; };", "int value; int added; };"),
    ("struct Pair {", "struct __attribute__((packed)) Pair {"),
    ("struct Pair { char tag; int value; };", "#pragma pack(push, 2)\nstruct Pair { char tag; int value; };\n#pragma pack(pop)"),
    ("struct Quad {", "struct __align__(16) Quad {"),
    ("low : 3", "low : 2"),
    ("struct Shape {", "struct Shape { __device__ virtual int corners() { return 0; }"),
    ("faces() { return 1; }", "faces() { return 2; }"),
    // Pragmas and hints.
    ("/*loop*/", "#pragma unroll 1"),
    ("/*loop*/", "#pragma unroll 2"),
    ("/*loop*/", "#pragma unroll"),
    ("/*loop*/", "#pragma nv_abi preserve_n_data(8)"),
    ("/*likely*/", "[[likely]]"),
    ("/*likely*/", "[[unlikely]]"),
    ("(n > 100)", "(__builtin_expect(n > 100, 0))"),
    ("/*hint*/", "if (n < 0) __builtin_unreachable();"),
    ("/*hint*/", "__builtin_assume(n > 200);"),
    ("/*hint*/", "__builtin_assume(n % 4 == 0);"),
    ("/*hint*/", "[[assume(n > 200)]];"),
    ("/*hint*/", "in = (const float*)__builtin_assume_aligned(in, 16);"),
    ("/*hint*/", "__builtin_assume(__isGlobal(out));"),
    ("/*hint*/", "assert(n);"),
    ("/*hint*/", "asm volatile(\".pragma \\\"nounroll\\\";\");"),
    ("/*hint*/", "asm volatile(\"\" ::: \"memory\");"),
    ("/*default*/", "__builtin_unreachable();"),
    ("least[1] = {0}", "least[1] = {-9}"),
    ("short before; int least;", "int least; short before;"),
    ("{5, 6, 7}", "{5, 6, 8}"),
    // Built-ins and inline assembly.
    ("sinf(", "__sinf("),
    ("/ 3.f", "/ 3."),
    ("__syncthreads()", "__syncwarp()"),
    ("threadIdx.x", "threadIdx.y"),
    ("in[n / 4]", "__ldg(in + n / 4)"),
    ("atomicAdd(", "atomicAdd_block("),
    ("asm(", "asm volatile("),
    ("%0, 1;", "%0, 2;"),
    ("\"%d\"", "\"%i\""),
    ("[&](int x)", "[=](int x)"),
    ("/*hint*/", "out[9] = __builtin_LINE();"),
];
