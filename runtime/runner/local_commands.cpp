#include "runtime/runner/local_commands.h"

#include <cstdio>

#include "runtime/commands/benchmark.h"
#include "runtime/commands/tensor_files.h"
#include "runtime/cuda/precompiled.h"
#include "runtime/runner/session.h"
#include "runtime/support/files.h"
#include "runtime/support/text.h"

namespace onnxc::runtime {
namespace {

bool is_simulated(Session& session, const std::string& backend) {
  if (backend == "cuda" && session.serve(DescribeCudaRequest{}).device.simulated) return true;
  if (backend == "opencl" && session.serve(DescribeOpenClRequest{}).device.simulated) return true;
  return session.serve(HelloRequest{}).device.emulated;
}

}  // namespace

std::string run_locally(const RunnerCommand& command) {
  Session session(command.gpu);
  RunRequest request = {session.serve(LoadPathRequest{command.artifact, command.threads}).handle,
                        {}};
  const Module& module = session.module(request.handle);
  const InputFiles files = read_input_files(module.variants(), command.inputs, command.seed);
  for (const std::string& note : files.notes)
    std::fprintf(stderr, "note: %s\n", without_controls(note).c_str());
  for (const HostTensor& input : files.inputs) {
    request.inputs.push_back(session.serve(StoreBlobRequest{input.data}).blob);
    request.shapes.push_back(input.info.shape);
  }
  request.variant = files.variant;
  RunReply reply = session.serve(request);
  std::vector<HostTensor> outputs;
  for (const TensorInfo& output : module.variant(files.variant).outputs) {
    const size_t i = outputs.size();
    outputs.push_back({{output.name, output.type, reply.shapes[i]}, std::move(reply.outputs[i])});
  }
  return write_output_files(outputs, command.output_folder);
}

std::string bench_locally(const RunnerCommand& command) {
  Session session(command.gpu);
  const LoadReply load = session.serve(LoadPathRequest{command.artifact, command.threads});
  const Module& module = session.module(load.handle);
  const bool simulated = is_simulated(session, module.backend());
  TimeRequest request = benchmark_request(load.handle, {}, command.seconds, simulated);
  request.shapes = typical_shapes(module.variant(0));
  for (const TensorInfo& input : inputs_and_states(module.variant(0))) {
    const Bytes data =
        made_up_input({input.name, input.type, request.shapes[request.inputs.size()]});
    request.inputs.push_back(session.serve(StoreBlobRequest{data}).blob);
  }
  const Benchmark benchmark = summarize_benchmark(load, session.serve(request), simulated);
  return command.json ? benchmark_json(benchmark) : benchmark_text(benchmark);
}

std::string precompile_locally(const RunnerCommand& command) {
  Session session(command.gpu);
  const PrecompileReply reply =
      session.serve(PrecompileRequest{command.artifact, command.artifact});
  const std::string path = cuda::precompiled_path(command.artifact);
  PendingFile file(path, /*rights_from=*/command.artifact);
  file.append(reply.file);
  file.commit();
  return "wrote " + path + "\n";
}

}  // namespace onnxc::runtime
