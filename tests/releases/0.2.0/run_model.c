/* Runs a classifier with one float32 input and output, and prints its top score.
 * usage: run_model MODEL.tar [INPUT.raw] */
#include <onnxc/runtime.h>
#include <stdio.h>
#include <stdlib.h>

static void require(int holds, const char* message) {
  if (holds) return;
  fprintf(stderr, "run_model: %s\n", message);
  exit(1);
}

static void check(onnxc_status status) { require(status == ONNXC_OK, onnxc_last_error()); }

int main(int argc, char** argv) {
  require(argc == 2 || argc == 3, "usage: run_model MODEL.tar [INPUT.raw]");
  onnxc_module* module;
  onnxc_executor* executor;
  const onnxc_tensor_info *in, *out;
  check(onnxc_module_load_file(argv[1], NULL, &module));
  check(onnxc_module_input_info(module, 0, &in));
  check(onnxc_module_output_info(module, 0, &out));
  require(in->type == ONNXC_FLOAT32 && out->type == ONNXC_FLOAT32 && out->bytes > 0,
          "the model must take and give float32");

  float *input = malloc(in->bytes), *scores = malloc(out->bytes);
  require(input && scores, "out of memory");
  for (size_t i = 0; i < in->bytes / sizeof(float); ++i) input[i] = (float)(i % 256) / 128 - 1;
  if (argc == 3) {
    FILE* file = fopen(argv[2], "rb");
    require(file && fread(input, 1, in->bytes, file) == in->bytes && fgetc(file) == EOF,
            "the input file must exist and have the size of the model's input");
    fclose(file);
  }

  check(onnxc_executor_create(module, NULL, &executor));
  check(onnxc_executor_bind_input(executor, 0, input, in->bytes));
  check(onnxc_executor_bind_output(executor, 0, scores, out->bytes));
  check(onnxc_executor_run(executor));

  size_t top = 0;
  for (size_t i = 1; i < out->bytes / sizeof(float); ++i) top = scores[i] > scores[top] ? i : top;
  printf("top index %zu, value %g\n", top, scores[top]);

  onnxc_executor_release(executor);
  onnxc_module_release(module);
  free(input);
  free(scores);
  return 0;
}
