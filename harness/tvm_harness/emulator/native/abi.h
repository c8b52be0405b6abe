/* Types shared by the driver and translated modules. It is C without includes, so it compiles fast. */
#pragma once
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef signed char s8;
typedef short s16;
typedef int s32;
typedef long long s64;
typedef float f32;
typedef double f64;

/* Addresses are synthetic and far apart, so that each identifies one allocation or variable, and an
   overrun cannot land in another. Those of global memory are none that the host could follow. */
#define ALLOCATION_SLOT(address) ((address) >> 36 & 0xFFFF)
#define ALLOCATION_START(slot) (1ull << 56 | (u64)(slot) << 36 | 1ull << 35)
#define VARIABLE_SLOT(address) ((address) >> 24 & 0xFF)
#define VARIABLE_START(slot) ((u32)(slot) << 24 | 1u << 23)

typedef enum { GENERIC, GLOBAL, SHARED, LOCAL, CONSTANT } Space;
typedef enum { NEAREST, TO_ZERO, DOWN, UP } Rounding;

typedef struct {
  u64 start;
  /* Its size if a read needs only a bounds check; otherwise zero. */
  u64 plain;
  char *data;
} View;

typedef struct {
  u32 tid[3], ntid[3], ctaid[3], nctaid[3], laneid, warpid;
} Thread;

typedef struct {
  const char *name;
  Space space;
  /* A shared variable of size 0 is the dynamic one. */
  u32 slot, size;
  void *content;
} Variable;

typedef struct {
  const char *name;
  void (*run)(const Thread *, void **parameters);
  u32 waits, only_flushes, most_threads, registers, architecture;
  const Variable *variables;
  /* It ends with a zero. */
  const u32 *parameter_bytes;
} Kernel;

enum { SENT_WORDS = 16 };
/* The lanes that synchronised at one instruction, and the value of each. */
typedef struct {
  u32 lanes;
  u32 (*sent)[SENT_WORDS];
} Meeting;

typedef enum { F16, BF16, F32, S8, U8, S32 } Element;

#ifdef __cplusplus
extern "C" {
#endif
extern View emulator_views[1 << 16];
const void *emulator_load(Space, u64 address, u32 size);
void emulator_store(Space, u64 address, u32 size, const void *value);
void *emulator_atomic(Space, u64 address, u32 size);

void emulator_start_copy(u64 to_shared, u64 from_global, u32 size, u32 bytes_read);
void emulator_commit_copies(void);
void emulator_wait_for_copies(u32 groups_left);
void emulator_wait_for_earlier_kernels(void);
void emulator_barrier(void);
void emulator_keep_step(u32 site);
Meeting emulator_meet(u32 site, u32 mask, const u32 *sent, u32 words);
__attribute__((noreturn)) void emulator_trap(void);
__attribute__((noreturn)) void emulator_lacks(const char *instruction);

void emulator_round(Rounding);
f64 emulator_narrow(long double, int digits, int largest_exponent, Rounding);
f64 emulator_approximate(f64 exact, f64 share, f64 amount);

void emulator_move_fragment(Space, u64 address, u32 stride, int by_rows, Element, u32 words,
                            int is_store, u32 *fragment);
void emulator_multiply(u32 site, Element, u32 words, const u32 *a_then_b, Element, const u32 *c,
                       Element, u32 *d);
#ifdef __cplusplus
}
#endif
