// Runs an exported model with TVM's runtime alone, as a deployed C++ program would.
//
// Usage: run_model LIBRARY DEVICE_TYPE FOLDER [FUNCTION...]
// It makes one run for each of FOLDER/0, FOLDER/1 and so on. There, in.txt has a line "DTYPE SIZE..."
// for each input, whose bytes are in inN. The outputs are written the same way as out, and the
// inputs after the run as "after". Each FUNCTION that the runtime lacks is printed.
#include <tvm/ffi/container/array.h>
#include <tvm/ffi/container/shape.h>
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/dtype.h>
#include <tvm/ffi/extra/module.h>
#include <tvm/ffi/function.h>

#include <fstream>
#include <iostream>
#include <iterator>
#include <sstream>
#include <string>
#include <vector>

using namespace tvm::ffi;

namespace {

constexpr int kPooledAllocator = 2;

Function Global(const char* name) { return Function::GetGlobalRequired(name); }

std::vector<Any> ReadInputs(const std::string& folder, DLDevice device) {
  std::vector<Any> inputs;
  std::ifstream list(folder + "/in.txt");
  for (std::string line; std::getline(list, line);) {
    std::istringstream words(line);
    std::string dtype;
    words >> dtype;
    Shape shape(std::vector<int64_t>{std::istream_iterator<int64_t>(words), {}});
    std::ifstream file(folder + "/in" + std::to_string(inputs.size()), std::ios::binary);
    std::string bytes{std::istreambuf_iterator<char>(file), {}};
    Any tensor = Global("runtime.TVMTensorAllocWithScope")(shape, StringToDLDataType(dtype), device,
                                                           nullptr);
    Global("runtime.TVMTensorCopyFromBytes")(tensor, static_cast<void*>(bytes.data()), bytes.size());
    inputs.push_back(tensor);
  }
  return inputs;
}

void WriteValue(const Any& value, const std::string& stem, std::ostream& list, int& index) {
  if (auto items = value.as<Array<Any>>()) {
    for (const Any& item : *items) WriteValue(item, stem, list, index);
    return;
  }
  std::string bytes;
  if (auto tensor = value.as<Tensor>()) {
    bytes.resize(GetDataSize(*tensor));
    Global("runtime.TVMTensorCopyToBytes")(value, static_cast<void*>(bytes.data()), bytes.size());
    list << DLDataTypeToString(tensor->dtype());
    for (int64_t size : tensor->shape()) list << ' ' << size;
  } else if (auto shape = value.as<Shape>()) {
    bytes.assign(reinterpret_cast<const char*>(shape->data()), shape->size() * sizeof(int64_t));
    list << "int64 " << shape->size();
  } else {
    int64_t scalar = value.cast<int64_t>();
    bytes.assign(reinterpret_cast<const char*>(&scalar), sizeof scalar);
    list << "int64";
  }
  list << '\n';
  std::ofstream(stem + std::to_string(index++), std::ios::binary) << bytes;
}

void WriteValues(const std::vector<Any>& values, const std::string& stem) {
  std::ofstream list(stem + ".txt");
  int index = 0;
  for (const Any& value : values) WriteValue(value, stem, list, index);
}

}  // namespace

int main(int argc, char** argv) try {
  std::string missing;
  for (int i = 4; i < argc; ++i) {
    if (!Function::GetGlobal(argv[i])) missing += (missing.empty() ? "" : ", ") + std::string(argv[i]);
  }
  if (!missing.empty()) {
    std::cout << "the C++ runtime lacks " << missing << '\n';
    return 1;
  }
  const DLDevice device{static_cast<DLDeviceType>(std::stoi(argv[2])), 0};
  Module library = Module::LoadFromFile(argv[1]);
  Module machine = library->GetFunction("vm_load_executable").value()().cast<Module>();
  machine->GetFunction("vm_initialization")
      .value()(static_cast<int>(device.device_type), 0, kPooledAllocator, static_cast<int>(kDLCPU),
               0, kPooledAllocator);
  for (int run = 0;; ++run) {
    const std::string folder = argv[3] + ("/" + std::to_string(run));
    if (!std::ifstream(folder + "/in.txt")) break;
    std::vector<Any> inputs = ReadInputs(folder, device);
    std::vector<AnyView> arguments(inputs.begin(), inputs.end());
    Any result;
    machine->GetFunction("main").value().CallPacked(arguments.data(), arguments.size(), &result);
    WriteValues({result}, folder + "/out");
    WriteValues(inputs, folder + "/after");
  }
  return 0;
} catch (const Error& error) {
  std::cout << error.message() << '\n';
  return 1;
}
