// Runs kernels at once, or captures them as a graph. A graph keeps the values of their arguments.
#include <string>
#include <vector>

#include "driver.h"

namespace {
struct Node {
  const Kernel *kernel;
  Launch launch;
  bool starts_early;
  std::vector<std::string> arguments;
};
using Graph = std::vector<Node>;

Graph *capturing;

void run_kernel(const Kernel *kernel, const Launch &launch, bool starts_early, void **arguments) {
  const u32 *grid = launch.grid, *block = launch.block;
  u64 threads = block[0] * block[1] * block[2];
  enter_kernel(kernel, threads, launch.shared);
  flush_subnormals(kernel->only_flushes);
  run_grid(kernel, grid, block, arguments);
  flush_subnormals(false);
  leave_kernel();
  if (starts_early && !sticky && running.waited < threads * grid[0] * grid[1] * grid[2])
    report("race", kernel->name, "it may start before the previous kernel ends, and does not wait for it");
  if (is_planted("ecc")) sticky = kUncorrectable;
}
}  // namespace

void submit(const Kernel *kernel, const Launch &launch, bool starts_early, void **arguments) {
  if (!capturing) return run_kernel(kernel, launch, starts_early, arguments);
  Node &node = capturing->emplace_back(Node{kernel, launch, starts_early});
  for (const u32 *bytes = kernel->parameter_bytes; *bytes; bytes++)
    node.arguments.emplace_back(static_cast<char *>(*arguments++), *bytes);
}

Error capture_error(const char *call) {
  if (!capturing) return context_error();
  report("error", "", "%s was called while a graph was being captured", call);
  return kNotWhileCapturing;
}

extern "C" {
void emulator_wait_for_earlier_kernels() { running.waited++; }

Error cudaStreamBeginCapture() {
  if (Error error = capture_error("cudaStreamBeginCapture")) return error;
  capturing = new Graph;
  return kSuccess;
}

Error cudaStreamEndCapture(void *, Graph **graph) {
  *graph = capturing;
  capturing = nullptr;
  return *graph ? context_error() : kInvalidValue;
}

Error cudaGraphInstantiate(Graph **executable, const Graph *graph) {
  *executable = new Graph(*graph);
  return context_error();
}

Error cudaGraphLaunch(Graph *graph) {
  if (Error error = capture_error("cudaGraphLaunch")) return error;
  for (Node &node : *graph) {
    std::vector<void *> arguments;
    for (std::string &value : node.arguments) arguments.push_back(value.data());
    if (!sticky && !is_planted("idle-graphs"))
      run_kernel(node.kernel, node.launch, node.starts_early, arguments.data());
  }
  return kSuccess;
}

Error cudaGraphDestroy(Graph *graph) {
  delete graph;
  return kSuccess;
}

Error cudaGraphExecDestroy(Graph *graph) { return cudaGraphDestroy(graph); }
}
