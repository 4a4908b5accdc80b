/* The module that the runtime's tests load. Each WITH_ macro adds something that it must refuse. */
#include <stdint.h>

#define KERNEL(name) \
  void name(const uint64_t* arguments, uint32_t first, uint32_t end, void* scratch)
#define FLOATS(index) (*(float* const*)&arguments[index])
#define WORDS(index) (*(uint64_t* const*)&arguments[index])

/* product = a * b, one element for each block, by way of the scratch. */
KERNEL(multiply) {
  volatile float* held = scratch;
  for (uint32_t i = first; i < end; ++i) {
    *held = FLOATS(0)[i];
    FLOATS(2)[i] = *held * FLOATS(1)[i];
  }
}

/* sum = a + an integer. */
KERNEL(add_integer) {
  for (uint32_t i = first; i < end; ++i) {
    FLOATS(2)[i] = FLOATS(0)[i] + (float)(int32_t)arguments[1];
  }
}

/* sum = a + an integer, for the first `count` elements. Each block has 20 of them. */
KERNEL(add_to_first) {
  for (uint32_t i = 20 * first; i < 20 * end && i < arguments[3]; ++i) {
    FLOATS(1)[i] = FLOATS(0)[i] + (float)(int32_t)arguments[2];
  }
}

/* Writes its next three arguments and the address of its scratch. */
KERNEL(report) {
  for (int i = 0; i < 3; ++i) WORDS(0)[i] = arguments[i + 1];
  WORDS(0)[3] = (uintptr_t)scratch;
}

static const uint64_t kAnswer = 42;
static const uint64_t* volatile answer_address = &kAnswer;

KERNEL(read_relocated) { *WORDS(0) = *answer_address; }

/* Writes how many addresses it has been given since it was loaded. Each must hold a 1. */
KERNEL(count_addresses) {
  static uint64_t seen[128];
  static uint32_t count;
  uint32_t i = 0;
  while (i < count && seen[i] != arguments[1]) ++i;
  if (i == count && count < 128) seen[count++] = arguments[1];
  if (*FLOATS(1) != 1 || arguments[1] % 64 != 0) __builtin_trap();
  *WORDS(0) = count;
}

KERNEL(hang) {
  for (;;) __asm__ volatile("");
}

KERNEL(crash) { __builtin_trap(); }

#if defined(WITH_IMPORT)
extern int imported;
KERNEL(use_import) { imported = 1; }
#elif defined(WITH_CONSTRUCTOR)
__attribute__((constructor)) static void construct(void) { answer_address = 0; }
#elif defined(WITH_THREAD_LOCAL)
__thread int per_thread = 1;
#endif
