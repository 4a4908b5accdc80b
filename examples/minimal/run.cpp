// Runs a model with one float32 input and output on a tensor of ones.
#include <iostream>
#include <onnxc/runtime.hpp>
#include <vector>

int main(int argc, char** argv) try {
  const auto module = onnxc::Module::load_file(argc > 1 ? argv[1] : "model.tar");
  const std::vector<float> input(module.input(0).elements(), 1);
  std::vector<float> output(module.output(0).elements());

  onnxc::Executor executor(module);
  executor.bind_input(0, input);
  executor.bind_output(0, output);
  executor.run();
  for (const float value : output) std::cout << value << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
