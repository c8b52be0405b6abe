// Runs the model on its stored inputs, and compares the results with its stored outputs.
//
// Usage: example [FOLDER [INPUTS OUTPUTS]...]
// FOLDER is the export. Each further pair names a file of other inputs, and a file for their outputs.
// A file of tensors has the length of a JSON list in 8 bytes, that list, and then the tensors' data.
#include <algorithm>
#include <cmath>
#include <iostream>
#include <optional>

#include "loader.h"

#ifndef EXPORT_FOLDER
#define EXPORT_FOLDER "."
#endif

namespace ffi = tvm::ffi;

struct Stored {
  std::string dtype;
  std::vector<int64_t> shape;
  std::vector<char> bytes;
};

// An output that is random has no stored values.
std::vector<std::optional<Stored>> ReadTensors(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  uint64_t length = 0;
  file.read(reinterpret_cast<char*>(&length), sizeof length);
  std::string header(length, ' ');
  if (!file.read(header.data(), length)) throw std::runtime_error(path + ": it cannot be read");
  std::vector<std::optional<Stored>> tensors;
  for (const auto& entry : loader::Json{ffi::json::Parse(header)}.Items()) {
    auto& tensor = tensors.emplace_back();
    if (entry.value == nullptr) continue;
    tensor.emplace().dtype = entry["dtype"].Text();
    for (const auto& size : entry["shape"].Items()) tensor->shape.push_back(size.Number());
    const int64_t count = ffi::Shape(tensor->shape).Product();
    tensor->bytes.resize(ffi::GetDataSize(count, ffi::StringToDLDataType(tensor->dtype)));
    file.read(tensor->bytes.data(), tensor->bytes.size());
  }
  if (!file) throw std::runtime_error(path + ": it is cut short");
  return tensors;
}

void WriteOutputs(const loader::Model& model, const loader::Outputs& outputs,
                  const std::string& path) {
  ffi::json::Array entries;
  std::string data;
  for (const std::string& name : model.Names("outputs")) {
    const ffi::Tensor& tensor = outputs.at(name);
    const ffi::Array<int64_t> shape(tensor.shape().begin(), tensor.shape().end());
    entries.push_back(
        ffi::json::Object{{"dtype", ffi::DLDataTypeToString(tensor.dtype())}, {"shape", shape}});
    data.append(static_cast<const char*>(tensor.data_ptr()), ffi::GetDataSize(tensor));
  }
  const std::string header = ffi::json::Stringify(entries);
  const uint64_t length = header.size();
  std::ofstream file(path, std::ios::binary);
  file.write(reinterpret_cast<const char*>(&length), sizeof length) << header << data;
  if (!file.flush()) throw std::runtime_error(path + ": it cannot be written");
}

loader::Outputs RunOn(loader::Model& model, const std::string& path) {
  const auto tensors = ReadTensors(path);
  // Your own array goes in like this: {"x", {pixels.data(), {1, 3, 224, 224}}}.
  loader::Inputs inputs;
  for (const std::string& name : model.Names("inputs")) {
    const Stored& tensor = tensors.at(inputs.size()).value();
    const DLDataType dtype = ffi::StringToDLDataType(tensor.dtype);
    inputs.emplace(name, loader::Input(tensor.bytes.data(), dtype, tensor.shape));
  }
  return model.Run(inputs);
}

// The stored outputs came from this library, but another machine's C library may round otherwise.
template <typename T>
bool AreClose(const ffi::Tensor& actual, const Stored& stored) {
  const T* ours = static_cast<const T*>(actual.data_ptr());
  const T* theirs = reinterpret_cast<const T*>(stored.bytes.data());
  T scale = 0;
  for (int64_t at = 0; at < actual.numel(); ++at) {
    if (std::isfinite(theirs[at])) scale = std::max(scale, std::abs(theirs[at]));
  }
  return std::equal(ours, ours + actual.numel(), theirs, [&](T a, T b) {
    return a == b || std::abs(a - b) <= 1e-5 * scale || (std::isnan(a) && std::isnan(b));
  });
}

bool AreEqual(const ffi::Tensor& actual, const Stored& stored) {
  if (std::vector<int64_t>(actual.shape().begin(), actual.shape().end()) != stored.shape) return false;
  if (std::string(ffi::DLDataTypeToString(actual.dtype())) != stored.dtype) return false;
  if (stored.dtype == "float32") return AreClose<float>(actual, stored);
  if (stored.dtype == "float64") return AreClose<double>(actual, stored);
  const char* bytes = static_cast<const char*>(actual.data_ptr());
  return std::equal(stored.bytes.begin(), stored.bytes.end(), bytes);
}

int main(int argc, char** argv) try {
  std::string folder = std::ifstream("description.json") ? "." : EXPORT_FOLDER;
  if (argc > 1) folder = argv[1];
  loader::Model model(folder);

  for (int at = 2; at + 1 < argc; at += 2) WriteOutputs(model, RunOn(model, argv[at]), argv[at + 1]);

  const loader::Outputs outputs = RunOn(model, folder + "/example_inputs.tensors");
  const auto stored = ReadTensors(folder + "/example_outputs.tensors");
  const std::vector<std::string> names = model.Names("outputs");
  for (size_t place = 0; place < names.size(); ++place) {
    if (stored.at(place) && !AreEqual(outputs.at(names[place]), *stored[place])) {
      throw std::runtime_error("output '" + names[place] + "' differs from the stored one");
    }
  }
  std::cout << "The library gives the stored outputs.\n";
  return 0;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
