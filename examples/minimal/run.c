/* Runs a model with one float32 input and output on a tensor of ones.
 *   cc run.c $(pkg-config --cflags --libs onnxc) -o run && ./run model.tar */
#include <onnxc/runtime.h>
#include <stdio.h>
#include <stdlib.h>

static void check(onnxc_status status) {
  if (status == ONNXC_OK) return;
  fprintf(stderr, "%s\n", onnxc_last_error());
  exit(1);
}

int main(int argc, char** argv) {
  onnxc_module* module;
  onnxc_executor* executor;
  const onnxc_tensor_info *in, *out;
  check(onnxc_module_load_file(argc > 1 ? argv[1] : "model.tar", NULL, &module));
  check(onnxc_module_input_info(module, 0, &in));
  check(onnxc_module_output_info(module, 0, &out));

  float *input = malloc(in->bytes), *output = malloc(out->bytes);
  check(onnxc_executor_create(module, NULL, &executor));
  check(onnxc_executor_bind_input(executor, 0, input, in->bytes));
  check(onnxc_executor_bind_output(executor, 0, output, out->bytes));

  for (size_t i = 0; i < in->bytes / sizeof(float); ++i) input[i] = 1;
  check(onnxc_executor_run(executor));
  for (size_t i = 0; i < out->bytes / sizeof(float); ++i) printf("%g\n", output[i]);

  onnxc_executor_release(executor);
  onnxc_module_release(module);
  free(input);
  free(output);
  return 0;
}
