// All inline PTX. The tests swap this file for a host twin and so run the other kernel files without a GPU.
// OCTAVO_SM is the newest architecture whose features may be used.
#pragma once

#define OCTAVO_DEVICE __device__ __forceinline__
#define OCTAVO_KERNEL(threads, blocks) \
  extern "C" __global__ void __launch_bounds__(threads, blocks) octavo_step(const __grid_constant__ Arguments a)

using u32 = unsigned;
using u64 = unsigned long long;

OCTAVO_DEVICE char* shared_memory() {
  extern __shared__ __align__(1024) char memory[];
  return memory;
}

OCTAVO_DEVICE u32 shared_address(const void* pointer) { return static_cast<u32>(__cvta_generic_to_shared(pointer)); }

// Launches overlap on sm_90. Every kernel must wait before it touches anything but constants, and before it ends.
OCTAVO_DEVICE void let_next_kernel_start() {
#if OCTAVO_SM >= 90
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

OCTAVO_DEVICE void await_previous_kernel() {
#if OCTAVO_SM >= 90
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

OCTAVO_DEVICE float fast_exp(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x * 1.442695041F));
  return result;
}

OCTAVO_DEVICE float fast_reciprocal(float x) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

/// x (1 + tanh(y))
OCTAVO_DEVICE float gated_by_tanh(float x, float y) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(y));
  return fmaf(x, y, x);
}

OCTAVO_DEVICE float half_to_float(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

OCTAVO_DEVICE u32 pack_halves(float low, float high) {
  u32 word;
#if OCTAVO_SM >= 80
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
#else
  asm("{.reg .f16 a, b; cvt.rn.f16.f32 a, %1; cvt.rn.f16.f32 b, %2; mov.b32 %0, {a, b};}"
      : "=r"(word)
      : "f"(low), "f"(high));
#endif
  return word;
}

OCTAVO_DEVICE float round_to_half(float x) { return half_to_float(static_cast<unsigned short>(pack_halves(x, 0))); }

/// Saturates four integers into one word. After `__float2int_rn` this compiles to two instructions in all.
template <bool kSigned>
OCTAVO_DEVICE u32 pack_bytes(int a, int b, int c, int d) {
  u32 high, word;
  if constexpr (kSigned) {
    asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, 0;" : "=r"(high) : "r"(d), "r"(c));
    asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %3;" : "=r"(word) : "r"(b), "r"(a), "r"(high));
  } else {
    asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, 0;" : "=r"(high) : "r"(d), "r"(c));
    asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %3;" : "=r"(word) : "r"(b), "r"(a), "r"(high));
  }
  return word;
}

/// In PTX, so that a conversion to float that follows stays off the slow byte-conversion unit.
template <bool kSigned>
OCTAVO_DEVICE int extract_byte(u32 word, int which) {
  int value;
  asm("prmt.b32 %0, %1, 0, %2;" : "=r"(value) : "r"(word), "r"(kSigned ? 0x8880 + 0x1111 * which : 0x4440 + which));
  return value;
}

/// Adds the products of four bytes each.
template <bool kSigned>
OCTAVO_DEVICE void add_products(int& sum, u32 pixels, u32 weights) {
  if constexpr (kSigned) {
    asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(pixels), "r"(weights));
  } else {
    asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(pixels), "r"(weights));
  }
}

/// Copies 16 bytes to shared memory. They are there after `await_copies` and a barrier.
OCTAVO_DEVICE void copy_async(void* to, const void* from) {
#if OCTAVO_SM >= 80
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from) : "memory");
#else
  *static_cast<uint4*>(to) = *static_cast<const uint4*>(from);
#endif
}

OCTAVO_DEVICE void commit_copies() {
#if OCTAVO_SM >= 80
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

template <int kPending>
OCTAVO_DEVICE void await_copies() {
#if OCTAVO_SM >= 80
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#endif
}

/// A 16x8 tile of depth 32. A thread gives 8 bytes each of its upper row, its lower row and its column.
template <bool kSigned>
OCTAVO_DEVICE void mma(int* sums, const u32* upper, const u32* lower, const u32* column) {
#if OCTAVO_SM >= 80
#define OCTAVO_MMA(type)                                           \
  asm("mma.sync.aligned.m16n8k32.row.col.s32." type                \
      ".s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "            \
      "{%0,%1,%2,%3};"                                             \
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3]) \
      : "r"(upper[0]), "r"(lower[0]), "r"(upper[1]), "r"(lower[1]), "r"(column[0]), "r"(column[1]))
#else
#define OCTAVO_MMA(type)                                                                                            \
  _Pragma("unroll") for (int i = 0; i < 4; ++i) asm(                                                                \
      "mma.sync.aligned.m8n8k16.row.col.s32." type ".s8.s32 {%0,%1}, {%2}, {%3}, {%0,%1};" : "+r"(sums[i % 2 * 2]), \
      "+r"(sums[i % 2 * 2 + 1]) : "r"((i % 2 == 0 ? upper : lower)[i / 2]), "r"(column[i / 2]))
#endif
  if constexpr (kSigned) {
    OCTAVO_MMA("s8");
  } else {
    OCTAVO_MMA("u8");
  }
#undef OCTAVO_MMA
}

/// The same bytes as FP16, for a depth of 16.
template <bool kSigned>
OCTAVO_DEVICE void mma(float* sums, const u32* upper, const u32* lower, const u32* column) {
#if OCTAVO_SM >= 80
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(upper[0]), "r"(lower[0]), "r"(upper[1]), "r"(lower[1]), "r"(column[0]), "r"(column[1]));
#else
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(upper[i]), "r"(lower[i]), "r"(column[i]));
  }
#endif
}

/// Four 8x8 matrices of FP16 from shared memory. Lanes 8i to 8i + 7 point at the rows of matrix i.
template <bool kTransposed>
OCTAVO_DEVICE void load_matrices(u32 (&words)[4], const void* row) {
#define OCTAVO_LOAD_MATRICES(form)                                                     \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0,%1,%2,%3}, [%4];" \
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])        \
               : "r"(shared_address(row))                                              \
               : "memory")
  if constexpr (kTransposed) {
    OCTAVO_LOAD_MATRICES(".trans");
  } else {
    OCTAVO_LOAD_MATRICES("");
  }
#undef OCTAVO_LOAD_MATRICES
}

struct alignas(64) TensorMap {
  u64 opaque[16];
};

#if OCTAVO_SM == 90

OCTAVO_DEVICE void init_barrier(u64* barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(barrier)), "r"(arrivals));
}

/// Shows initialised barriers to the copy engine, and has it fetch the map.
OCTAVO_DEVICE void prepare_copy_engine(const TensorMap& map) {
  asm volatile("fence.proxy.async.shared::cta; prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

OCTAVO_DEVICE void arrive(u64* barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(barrier)) : "memory");
}

OCTAVO_DEVICE void arrive_expecting(u64* barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(barrier)), "r"(bytes)
               : "memory");
}

OCTAVO_DEVICE void await_phase(u64* barrier, int parity) {
  asm volatile("{.reg .pred p; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra AGAIN;}" ::"r"(
                   shared_address(barrier)),
               "r"(parity)
               : "memory");
}

OCTAVO_DEVICE void load_bytes(void* to, const void* from, int bytes, u64* barrier) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
                   shared_address(to)),
               "l"(from), "r"(bytes), "r"(shared_address(barrier))
               : "memory");
}

/// Into the second-level cache.
OCTAVO_DEVICE void prefetch_bytes(const void* from, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
}

/// For a whole warpgroup.
template <int kCount>
OCTAVO_DEVICE void lower_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}

template <int kCount>
OCTAVO_DEVICE void raise_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}

OCTAVO_DEVICE void load_rows(void* to, const TensorMap& map, int channel, int row, u64* barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2,%3}], [%4];" ::"r"(
          shared_address(to)),
      "l"(&map), "r"(channel), "r"(row), "r"(shared_address(barrier))
      : "memory");
}

/// The pixels at (dx, dy) in each of the windows from the one at (x, y) of `image` on.
OCTAVO_DEVICE void load_windows(void* to, const TensorMap& map, int channel, int x, int y, int image, int dx, int dy,
                                u64* barrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%2,%3,%4,%5}], [%6], {%7,%8};" ::"r"(shared_address(to)),
      "l"(&map), "r"(channel), "r"(x), "r"(y), "r"(image), "r"(shared_address(barrier)),
      "h"(static_cast<unsigned short>(dx)), "h"(static_cast<unsigned short>(dy))
      : "memory");
}

/// Lets `wgmma` see what this thread has written to shared memory, after a barrier.
OCTAVO_DEVICE void publish_shared_memory() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

OCTAVO_DEVICE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
OCTAVO_DEVICE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int kPending>
OCTAVO_DEVICE void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

/// Keeps the compiler from moving uses of `sums` across this point.
template <int kCount>
OCTAVO_DEVICE void pin_sums(int (&sums)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+r"(sums[i])::"memory");
}

template <int kCount>
OCTAVO_DEVICE void pin_sums(float (&sums)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+f"(sums[i])::"memory");
}

// clang-format off
#define OCTAVO_LIST_8 "%2,%3,%4,%5,%6,%7,%8,%9"
#define OCTAVO_LIST_16 OCTAVO_LIST_8 ",%10,%11,%12,%13,%14,%15,%16,%17"
#define OCTAVO_LIST_32 OCTAVO_LIST_16 ",%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31,%32,%33"
#define OCTAVO_LIST_48 OCTAVO_LIST_32 ",%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49"
#define OCTAVO_LIST_64 OCTAVO_LIST_48 ",%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63,%64,%65"
#define OCTAVO_LIST_80 OCTAVO_LIST_64 ",%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79,%80,%81"
#define OCTAVO_LIST_96 OCTAVO_LIST_80 ",%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95,%96,%97"
#define OCTAVO_LIST_112 OCTAVO_LIST_96 ",%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111,%112,%113"
#define OCTAVO_LIST_128 OCTAVO_LIST_112 ",%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127,%128,%129"
#define OCTAVO_SUMS_4(c, i) c(sums[i]), c(sums[i + 1]), c(sums[i + 2]), c(sums[i + 3])
#define OCTAVO_SUMS_8(c, i) OCTAVO_SUMS_4(c, i), OCTAVO_SUMS_4(c, i + 4)
#define OCTAVO_SUMS_16(c, i) OCTAVO_SUMS_8(c, i), OCTAVO_SUMS_8(c, i + 8)
#define OCTAVO_SUMS_32(c, i) OCTAVO_SUMS_16(c, i), OCTAVO_SUMS_16(c, i + 16)
#define OCTAVO_SUMS_48(c, i) OCTAVO_SUMS_32(c, i), OCTAVO_SUMS_16(c, i + 32)
#define OCTAVO_SUMS_64(c, i) OCTAVO_SUMS_32(c, i), OCTAVO_SUMS_32(c, i + 32)
#define OCTAVO_SUMS_80(c, i) OCTAVO_SUMS_64(c, i), OCTAVO_SUMS_16(c, i + 64)
#define OCTAVO_SUMS_96(c, i) OCTAVO_SUMS_64(c, i), OCTAVO_SUMS_32(c, i + 64)
#define OCTAVO_SUMS_128(c, i) OCTAVO_SUMS_64(c, i), OCTAVO_SUMS_64(c, i + 64)
// The descriptors are listed as outputs, so that the sums have the same operand numbers at every width.
#define OCTAVO_WGMMA_OF(types, settings, constraint, width, count)                                             \
  asm volatile("{.reg .pred p; setp.eq.b32 p, 0, 0; wgmma.mma_async.sync.aligned.m64n" #width types            \
               " {" OCTAVO_LIST_##count "}, %0, %1, p" settings ";}"                                           \
               : "+l"(rows), "+l"(columns), OCTAVO_SUMS_##count(constraint, 0))
#define OCTAVO_WGMMA(width, count)                                                   \
  template <bool kSigned>                                                            \
  OCTAVO_DEVICE void wgmma(int (&sums)[count], u64 rows, u64 columns) {              \
    if constexpr (kSigned) OCTAVO_WGMMA_OF("k32.s32.s8.s8", "", "+r", width, count); \
    else OCTAVO_WGMMA_OF("k32.s32.u8.s8", "", "+r", width, count);                   \
  }                                                                                  \
  template <bool kSigned>                                                            \
  OCTAVO_DEVICE void wgmma(float (&sums)[count], u64 rows, u64 columns) {            \
    OCTAVO_WGMMA_OF("k16.f32.f16.f16", ", 1, 1, 0, 0", "+f", width, count);          \
  }
OCTAVO_WGMMA(16, 8)
OCTAVO_WGMMA(32, 16)
OCTAVO_WGMMA(64, 32)
OCTAVO_WGMMA(96, 48)
OCTAVO_WGMMA(128, 64)
OCTAVO_WGMMA(160, 80)
OCTAVO_WGMMA(192, 96)
OCTAVO_WGMMA(256, 128)
// The same with the rows in registers, as `mma` takes them. Their operands follow the sums.
#define OCTAVO_WGMMA_FROM(types, width, count, registers)                                                      \
  asm volatile("{.reg .pred p; setp.eq.b32 p, 0, 0; wgmma.mma_async.sync.aligned.m64n" #width "k32.s32." types \
               " {" OCTAVO_LIST_##count "}, {" registers "}, %1, p;}"                                          \
               : "=l"(unused), "+l"(columns), OCTAVO_SUMS_##count("+r", 0)                                     \
               : "r"(upper[0]), "r"(lower[0]), "r"(upper[1]), "r"(lower[1]))
#define OCTAVO_WGMMA_FROM_REGISTERS(width, count, registers)                                         \
  template <bool kSigned>                                                                            \
  OCTAVO_DEVICE void wgmma(int (&sums)[count], const u32* upper, const u32* lower, u64 columns) {    \
    u64 unused;                                                                                      \
    if constexpr (kSigned) OCTAVO_WGMMA_FROM("s8.s8", width, count, registers);                      \
    else OCTAVO_WGMMA_FROM("u8.s8", width, count, registers);                                        \
  }
OCTAVO_WGMMA_FROM_REGISTERS(32, 16, "%18,%19,%20,%21")
OCTAVO_WGMMA_FROM_REGISTERS(64, 32, "%34,%35,%36,%37")
OCTAVO_WGMMA_FROM_REGISTERS(96, 48, "%50,%51,%52,%53")
OCTAVO_WGMMA_FROM_REGISTERS(128, 64, "%66,%67,%68,%69")
// clang-format on

#endif
