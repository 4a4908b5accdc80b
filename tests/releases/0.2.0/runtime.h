/* The onnxc runtime loads a compiled model and runs it. This header is C99.
 *
 * No call throws, aborts or prints. A call that fails returns a status other than ONNXC_OK, sets
 * onnxc_last_error(), and sets a handle that it would have returned to NULL.
 *
 * An artifact holds native code. Trust it as you would a shared library. */
#ifndef ONNXC_RUNTIME_H
#define ONNXC_RUNTIME_H

#include <stddef.h>
#include <stdint.h>

#if defined(__GNUC__)
#define ONNXC_API __attribute__((visibility("default")))
#else
#define ONNXC_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* Later releases may add values to the enumerations. */
typedef enum onnxc_status {
  ONNXC_OK = 0,
  ONNXC_INVALID_ARGUMENT = 1, /* The call was wrong. */
  ONNXC_IO_ERROR = 2,         /* A file could not be read. */
  ONNXC_INVALID_ARTIFACT = 3, /* The artifact is damaged, or is no artifact. */
  ONNXC_UNSUPPORTED = 4,      /* The artifact needs another device or a newer runtime. */
  ONNXC_OUT_OF_MEMORY = 5,
  ONNXC_DEVICE_ERROR = 6,   /* The device or the operating system refused. */
  ONNXC_INTERNAL_ERROR = 7, /* onnxc has a bug. */
  ONNXC_DEVICE_LOST = 8,    /* A fault has made the GPU unusable until the process restarts. */
  ONNXC_INVALID_INPUT = 9   /* The inputs' sizes contradict, or an index is out of range. */
} onnxc_status;

typedef enum onnxc_type {
  ONNXC_BOOL = 0, /* A bool is one byte, 0 or 1. */
  ONNXC_INT8 = 1,
  ONNXC_INT16 = 2,
  ONNXC_INT32 = 3,
  ONNXC_INT64 = 4,
  ONNXC_UINT8 = 5,
  ONNXC_UINT16 = 6,
  ONNXC_UINT32 = 7,
  ONNXC_UINT64 = 8,
  ONNXC_FLOAT16 = 9,
  ONNXC_FLOAT32 = 10,
  ONNXC_FLOAT64 = 11
} onnxc_type;

/* A module is a loaded artifact. It is immutable, and threads can share it. */
typedef struct onnxc_module onnxc_module;

/* An executor holds the working memory, the state and the worker threads that run a module. One
 * thread uses it at a time. */
typedef struct onnxc_executor onnxc_executor;

/* Options may be NULL. Otherwise zero the struct, since 0 is every field's default, and set
 * struct_size to its sizeof. Later releases may append fields. */
typedef struct onnxc_module_options {
  size_t struct_size;
  /* If this is not 0, onnxc_module_load_memory does not copy the data, which must stay unchanged
   * until the module and its executors are released. Align it to 64 bytes, or the weights are
   * copied. */
  size_t borrow_memory;
  /* GPUs are numbered as CUDA counts them, or for OpenCL best first. A CPU module ignores this. */
  size_t gpu;
  /* If this is not 0 in a load from a file or folder, a CPU reads the weights from the file's own
   * pages, which processes share and the system can evict. The file must then not be overwritten
   * until the module and its executors are released; deleting it or renaming over it is safe. */
  size_t map_file;
} onnxc_module_options;

typedef struct onnxc_executor_options {
  size_t struct_size;
  /* The count includes the calling thread. 0 means one for each big core in that thread's affinity
   * mask, within the container's CPU quota. A module for a GPU ignores it. */
  size_t threads;
} onnxc_executor_options;

/* A shape has this in place of an extent that may differ from run to run. */
#define ONNXC_OPEN_EXTENT (-1)

/* These are the extents that an axis can have. For a fixed axis, all three are its extent. */
typedef struct onnxc_axis_info {
  const char* label; /* This is the model's name for the axis, or "". Names may repeat. */
  int64_t min;
  int64_t max;     /* This is INT64_MAX if there is no bound. */
  int64_t typical; /* The kernels were chosen for this extent. */
} onnxc_axis_info;

/* This describes an input, output or state, which is dense and row-major. The module owns the
 * description. Later releases may append fields. */
typedef struct onnxc_tensor_info {
  const char* name; /* The name is in UTF-8. */
  onnxc_type type;
  size_t rank;
  const int64_t* shape;        /* The shape has rank extents, and may be NULL for a scalar. */
  size_t bytes;                /* This is 0 if an extent is open. */
  const onnxc_axis_info* axes; /* There is one for each extent. */
} onnxc_tensor_info;

/* This refers to a dense, row-major tensor whose shape and data an executor owns. */
typedef struct onnxc_tensor {
  onnxc_type type;
  size_t rank;
  const int64_t* shape;
  const void* data; /* This may be NULL if bytes is 0. */
  size_t bytes;
} onnxc_tensor;

/* This is one of the model's metadata_props, whose texts the module owns. Each is in UTF-8 and ends
 * with a null character, which its size leaves out. It may also hold null characters. */
typedef struct onnxc_metadata_entry {
  const char* key;
  size_t key_bytes;
  const char* value;
  size_t value_bytes;
} onnxc_metadata_entry;

/* Loads a .tar. The module does not depend on the file afterwards, unless the options say to map
 * it. */
ONNXC_API onnxc_status onnxc_module_load_file(const char* path, const onnxc_module_options* options,
                                              onnxc_module** out);

/* Loads a folder that a .tar was unpacked into. */
ONNXC_API onnxc_status onnxc_module_load_folder(const char* path,
                                                const onnxc_module_options* options,
                                                onnxc_module** out);

/* Loads the bytes of a .tar. They are copied, unless the options say to borrow them. */
ONNXC_API onnxc_status onnxc_module_load_memory(const void* data, size_t bytes,
                                                const onnxc_module_options* options,
                                                onnxc_module** out);

/* Releases a module, which may be NULL. Its executors keep working, but its tensor infos and
 * metadata become invalid. */
ONNXC_API void onnxc_module_release(onnxc_module* module);

/* The counts are 0 for a NULL module. */
ONNXC_API size_t onnxc_module_input_count(const onnxc_module* module);
ONNXC_API size_t onnxc_module_output_count(const onnxc_module* module);

/* Tensors are numbered in the model's order. Of several variants, these describe the first. */
ONNXC_API onnxc_status onnxc_module_input_info(const onnxc_module* module, size_t index,
                                               const onnxc_tensor_info** out);
ONNXC_API onnxc_status onnxc_module_output_info(const onnxc_module* module, size_t index,
                                                const onnxc_tensor_info** out);

/* A variant is the model at one set of input shapes. Names and types are the same in all of them.
 * A module has at least one; a NULL module has 0. */
ONNXC_API size_t onnxc_module_variant_count(const onnxc_module* module);
ONNXC_API onnxc_status onnxc_module_variant_input_info(const onnxc_module* module, size_t variant,
                                                       size_t index, const onnxc_tensor_info** out);
ONNXC_API onnxc_status onnxc_module_variant_output_info(const onnxc_module* module, size_t variant,
                                                        size_t index,
                                                        const onnxc_tensor_info** out);

/* A state is an input that each run replaces with an output, as --state asked. Neither is among the
 * module's inputs and outputs. Its info has the input's name. */
ONNXC_API size_t onnxc_module_state_count(const onnxc_module* module);
ONNXC_API onnxc_status onnxc_module_state_info(const onnxc_module* module, size_t index,
                                               const onnxc_tensor_info** out);
ONNXC_API onnxc_status onnxc_module_variant_state_info(const onnxc_module* module, size_t variant,
                                                       size_t index, const onnxc_tensor_info** out);

/* Lists the model's metadata_props, such as a detector's class names, in the order of their keys.
 * The count is 0 for a NULL module. */
ONNXC_API size_t onnxc_module_metadata_count(const onnxc_module* module);
ONNXC_API onnxc_status onnxc_module_metadata_entry(const onnxc_module* module, size_t index,
                                                   onnxc_metadata_entry* out);

/* Returns the value for a key, or NULL if there is none or an argument is NULL. */
ONNXC_API const char* onnxc_module_metadata_value(const onnxc_module* module, const char* key);

/* Returns numpy's name for the type, such as "float32", or "unknown" for a value that is none. */
ONNXC_API const char* onnxc_type_name(onnxc_type type);

ONNXC_API onnxc_status onnxc_executor_create(const onnxc_module* module,
                                             const onnxc_executor_options* options,
                                             onnxc_executor** out);

/* Releases an executor, which may be NULL. It first waits for a run that is still on a stream. */
ONNXC_API void onnxc_executor_release(onnxc_executor* executor);

/* A buffer stays the caller's, and stays bound until another replaces it. It must have exactly the
 * tensor's size, and be aligned to the size of an element. Only that of an output with an open
 * extent may be larger. An empty tensor needs no buffer.
 * Of several variants, a run uses the one whose inputs have the sizes of the bound ones. */
ONNXC_API onnxc_status onnxc_executor_bind_input(onnxc_executor* executor, size_t index,
                                                 const void* data, size_t bytes);
ONNXC_API onnxc_status onnxc_executor_bind_output(onnxc_executor* executor, size_t index,
                                                  void* data, size_t bytes);

/* Makes runs write an output to the executor's own host memory, until a buffer is bound to it. This
 * is the default, and the only way, for an output whose size depends on the inputs' data. */
ONNXC_API onnxc_status onnxc_executor_own_output(onnxc_executor* executor, size_t index);

/* For CUDA only: these bind memory on the module's GPU, as from cudaMalloc, which kernels then
 * use in place. It must be aligned to 16 bytes. Host and device buffers can be mixed. */
ONNXC_API onnxc_status onnxc_executor_bind_device_input(onnxc_executor* executor, size_t index,
                                                        const void* data, size_t bytes);
ONNXC_API onnxc_status onnxc_executor_bind_device_output(onnxc_executor* executor, size_t index,
                                                         void* data, size_t bytes);

/* States an input's shape. That is needed unless the buffer's size tells it, as it does for an
 * input with one open extent. It holds until it is set again or a buffer of another size is bound
 * to that input. A shape that no variant takes is refused. */
ONNXC_API onnxc_status onnxc_executor_set_input_shape(onnxc_executor* executor, size_t index,
                                                      const int64_t* shape, size_t rank);

/* Writes the rank extents that an output will have at the inputs' shapes, and its size to *bytes
 * unless that is NULL. If the size depends on the inputs' data, it is 0 and the open extents stay
 * ONNXC_OPEN_EXTENT. This does onnxc_executor_prepare_variant, so it refuses bad sizes. */
ONNXC_API onnxc_status onnxc_executor_get_output_shape(onnxc_executor* executor, size_t index,
                                                       int64_t* shape, size_t rank, size_t* bytes);

/* Tells which variant the inputs' sizes and shapes select, and so which outputs to bind. It also
 * checks the shapes and grows the working memory for them, as its first run would otherwise. */
ONNXC_API onnxc_status onnxc_executor_prepare_variant(onnxc_executor* executor, size_t* out);

/* Runs the model, and returns when the outputs are written. It refuses to run while a buffer is
 * missing or an output overlaps another bound buffer. It allocates nothing, except at a variant's
 * first use, at a new size beyond the declared ranges or from data, and on CUDA once to make a
 * graph for sizes and device buffers that have come twice. A run that fails changes no state. */
ONNXC_API onnxc_status onnxc_executor_run(onnxc_executor* executor);

/* Gives an output of the latest run, which must have succeeded. It is valid until the next run. The
 * data of an output that has a buffer is that buffer. */
ONNXC_API onnxc_status onnxc_executor_get_output(onnxc_executor* executor, size_t index,
                                                 onnxc_tensor* out);

/* A model's random operators draw new numbers at each run, from a seed that each executor takes
 * from the system. This replaces the seed, and the runs that follow are then the same every time.
 * It does nothing for a model that draws none. */
ONNXC_API onnxc_status onnxc_executor_set_seed(onnxc_executor* executor, uint64_t seed);

/* Makes all states as they are in a new executor: zeros, or empty along an axis that grows. */
ONNXC_API onnxc_status onnxc_executor_reset_state(onnxc_executor* executor);

/* Gives a copy of a state in host memory, which is valid until the next call for that state. Before
 * the first run, and after a reset, its open extents are 0. */
ONNXC_API onnxc_status onnxc_executor_get_state(onnxc_executor* executor, size_t index,
                                                onnxc_tensor* out);

/* Copies a state's new value from host memory. */
ONNXC_API onnxc_status onnxc_executor_set_state(onnxc_executor* executor, size_t index,
                                                const int64_t* shape, size_t rank, const void* data,
                                                size_t bytes);

/* For CUDA only: runs in order with the other work on a cudaStream_t or CUstream of the GPU's
 * primary context; NULL is CUDA's default stream. If all buffers are device buffers, it returns
 * without waiting: keep them alive until the stream has got that far. Otherwise it waits for the
 * outputs, as it does for a model with state, with random numbers, or with sizes or branches that
 * depend on data. */
ONNXC_API onnxc_status onnxc_executor_run_on_stream(onnxc_executor* executor, void* stream);

/* Waits for the runs that are still on a stream, and returns ONNXC_INVALID_INPUT if one of them met
 * an index out of range. If this is not called, the first call to run after such a run has ended
 * returns that status instead, and starts nothing. Each failure is reported once. */
ONNXC_API onnxc_status onnxc_executor_wait(onnxc_executor* executor);

/* Returns the message of this thread's latest failure, or "" if there was none. The text is valid
 * until the thread's next failure. */
ONNXC_API const char* onnxc_last_error(void);

/* Returns the runtime's release, such as "0.2.0". */
ONNXC_API const char* onnxc_version(void);

#ifdef __cplusplus
}
#endif

#endif /* ONNXC_RUNTIME_H */
