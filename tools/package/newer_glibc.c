// What Debian 12's headers and archives use of glibc, and glibc 2.17 lacks. link.sh adds this to
// each program and library. It makes the same system calls as a newer glibc, which Linux has had
// since 3.17.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

// An x86 program has its own copy of each variable of glibc's that it uses. glibc sets `environ` by
// another name, and zig does not know that the names are one variable, so the copy would stay null.
#ifdef LINKS_A_PROGRAM
char** __environ;
extern char** environ __attribute__((alias("__environ")));
#endif

// The rest must not replace glibc's own for the whole process.
#pragma GCC visibility push(hidden)

/// Zero tells libstdc++ that there may be other threads, which is always safe to assume.
char __libc_single_threaded = 0;

/// With 64-bit pointers it is the same function as `fcntl`.
int fcntl64(int descriptor, int command, ...) {
  va_list rest;
  va_start(rest, command);
  void* argument = va_arg(rest, void*);
  va_end(rest);
  return fcntl(descriptor, command, argument);
}

int memfd_create(const char* name, unsigned flags) {
  return (int)syscall(SYS_memfd_create, name, flags);
}

/// Linux gives up to 256 bytes whole, which is all that `getentropy` may be asked for.
int getentropy(void* bytes, size_t count) {
  return syscall(SYS_getrandom, bytes, count, 0) == (long)count ? 0 : -1;
}

void arc4random_buf(void* bytes, size_t count) {
  if (getentropy(bytes, count) != 0) abort();
}

uint32_t arc4random(void) {
  uint32_t number;
  arc4random_buf(&number, sizeof number);
  return number;
}

/// Only LLVM's timers read these statistics, and onnxc never turns them on.
struct mallinfo2 {
  size_t fields[10];
};
struct mallinfo2 mallinfo2(void) { return (struct mallinfo2){{0}}; }

/// The destructor of a `thread_local` object. A thread's form a list, with the newest first.
struct Destructor {
  void (*destroy)(void*);
  void* object;
  struct Destructor* older;
};

static pthread_key_t destructors;

static void run_destructors(void* newest) {
  for (struct Destructor* next = newest; next;) {
    const struct Destructor current = *next;
    free(next);
    current.destroy(current.object);
    next = current.older;
  }
}

static void make_key(void) {
  if (pthread_key_create(&destructors, run_destructors) != 0) abort();
}

/// Unlike glibc's, this leaves the main thread's objects to the end of the process.
int __cxa_thread_atexit_impl(void (*destroy)(void*), void* object, void* library) {
  (void)library;
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, make_key);
  struct Destructor* newest = malloc(sizeof *newest);
  if (!newest) return -1;
  *newest = (struct Destructor){destroy, object, pthread_getspecific(destructors)};
  return pthread_setspecific(destructors, newest);
}
