// The state of the process and of its threads, behind the exported functions.
#pragma once

#include <unistd.h>

#include <mutex>
#include <set>

#include "tests/cuda_sim/context.h"

namespace cuda_sim {

struct StatusText {
  Status status;
  const char* name;
  const char* description;
};

struct Driver {
  std::mutex mutex;
  std::optional<Settings> settings;
  std::unique_ptr<Context> context;
  void* context_handle = nullptr;
  pid_t context_process = 0;
  int references = 0;
  std::optional<Error> sticky_fault;  ///< It outlives the context.
  std::set<std::string> messages;     ///< Callers may keep pointers to these.
  std::map<Status, const char*> last_messages;
};

/// Trivially destructible, so that it still works while the process exits.
struct ContextStack {
  std::array<void*, 64> handles;
  size_t depth;

  void* top() const { return depth == 0 ? nullptr : handles[depth - 1]; }
};
Driver& driver();
ContextStack& context_stack();
const StatusText& status_text(int status);

/// Runs `body` under the driver's lock, and returns what it throws as a `CUresult`.
int call(const std::function<void()>& body);

/// Throws unless cuInit has succeeded, and in a child that was forked while a context was retained.
const Device& device(int ordinal = 0);

/// This thread's current context. Throws if it has none, or after a kernel's fault.
Context& context();
void require_no_fault();

inline void require(bool condition, const char* complaint) {
  if (!condition) fail(Status::InvalidValue, "{}", complaint);
}

template <class T>
T* checked(T* pointer) {
  require(pointer != nullptr, "a pointer argument is null");
  return pointer;
}

}  // namespace cuda_sim
