// Loads an exported library, and runs it. It needs only TVM's runtime, and C++17.
//
//   loader::Model model("path/to/export");
//   std::vector<float> x(4 * 8);
//   loader::Outputs outputs = model.Run({{"x", {x.data(), {4, 8}}}});
//   const float* y = static_cast<const float*>(outputs.at("y").data_ptr());
//
// description.json lists the inputs, the outputs and the hardware that the library needs.
// Every error is a std::exception.
#ifndef TVM_HARNESS_LOADER_H_
#define TVM_HARNESS_LOADER_H_

#include <malloc.h>
#include <sched.h>
#include <sys/auxv.h>
#include <sys/utsname.h>
#include <tvm/ffi/container/shape.h>
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/dtype.h>
#include <tvm/ffi/extra/json.h>
#include <tvm/ffi/extra/module.h>
#include <tvm/ffi/function.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iterator>
#include <map>
#include <mutex>
#include <set>
#include <sstream>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

namespace loader {

namespace ffi = tvm::ffi;

// An array in the CPU's memory, at any address. The loader neither keeps nor changes it.
struct Input {
  const void* data;
  DLDataType dtype;
  std::vector<int64_t> shape;
  // In elements, and possibly negative. Empty means row-major order with no gaps.
  std::vector<int64_t> strides;

  Input(const void* data, DLDataType dtype, std::vector<int64_t> shape,
        std::vector<int64_t> strides = {})
      : data(data), dtype(dtype), shape(std::move(shape)), strides(std::move(strides)) {}

  template <typename T, typename = std::enable_if_t<std::is_arithmetic_v<T>>>
  Input(const T* data, std::vector<int64_t> shape, std::vector<int64_t> strides = {})
      : Input(data, TypeOf<T>(), std::move(shape), std::move(strides)) {}

  // Such as an output of an earlier run. It must live until the run has returned.
  Input(const ffi::Tensor& tensor)
      : Input(static_cast<const char*>(tensor.data_ptr()) + tensor.byte_offset(), tensor.dtype(),
              {tensor.shape().begin(), tensor.shape().end()},
              {tensor.strides().begin(), tensor.strides().end()}) {
    if (tensor.device().device_type != kDLCPU) {
      throw std::invalid_argument("an input must be in the CPU's memory");
    }
  }

 private:
  template <typename T>
  static DLDataType TypeOf() {
    uint8_t code = std::is_signed_v<T> ? kDLInt : kDLUInt;
    if (std::is_floating_point_v<T>) code = kDLFloat;
    if (std::is_same_v<T, bool>) code = kDLBool;
    return {code, 8 * sizeof(T), 1};
  }
};

using Inputs = std::map<std::string, Input>;
// Each is in the CPU's memory, in row-major order, and belongs to the caller.
using Outputs = std::map<std::string, ffi::Tensor>;

// A part of a JSON document.
struct Json {
  ffi::Any value;
  Json operator[](const char* key) const {
    return {value.cast<ffi::json::Object>().at(ffi::String(key))};
  }
  std::string Text() const { return value.cast<std::string>(); }
  int64_t Number() const { return value.cast<int64_t>(); }
  std::vector<Json> Items() const {
    std::vector<Json> items;
    for (const ffi::Any& item : value.cast<ffi::json::Array>()) items.push_back({item});
    return items;
  }
};

namespace detail {

using Sizes = std::map<std::string, int64_t>;
constexpr int kFormat = 1, kPooledAllocator = 2, kExists = 0, kComputeVersion = 4;
// TVM's kernels assume this alignment.
constexpr uintptr_t kAlignment = 64;
constexpr int64_t kMostGrowthBytes = 16 << 20;
constexpr DLDevice kCpu{kDLCPU, 0};

template <typename... Parts>
std::string Message(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

template <typename Items>
std::string Joined(const Items& items) {
  std::string text;
  for (const auto& item : items) text += Message(text.empty() ? "" : ", ", item);
  return text;
}

inline std::string Read(const std::string& path) {
  std::ifstream file(path);
  return {std::istreambuf_iterator<char>(file), {}};
}

inline ffi::Function Global(const char* name) { return ffi::Function::GetGlobalRequired(name); }

inline ffi::Tensor Allocate(const ffi::Shape& shape, DLDataType dtype, DLDevice device) {
  static const ffi::Function allocate = Global("runtime.TVMTensorAllocWithScope");
  return allocate(shape, dtype, device, nullptr).cast<ffi::Tensor>();
}

inline ffi::Tensor CopyTo(DLDevice device, const ffi::Tensor& tensor) {
  static const ffi::Function copy = Global("runtime.TVMTensorCopyFromTo");
  ffi::Tensor result = Allocate(tensor.shape(), tensor.dtype(), device);
  if (tensor.numel()) copy(tensor, result);
  return result;
}

// A tensor in row-major order and aligned. It shares the input's memory, if that is so already.
inline ffi::Tensor Packed(const Input& input) {
  struct Borrowed {
    const void* data;
    void AllocData(DLTensor* tensor) { tensor->data = const_cast<void*>(data); }
    void FreeData(DLTensor*) {}
  };
  const ffi::Shape shape(input.shape.begin(), input.shape.end());
  // The trailing axes that have no gaps are copied together, as one run.
  int axes = static_cast<int>(shape.size());
  int64_t run = 1;
  while (axes && (input.strides.empty() || shape[axes - 1] == 1 || input.strides[axes - 1] == run)) {
    run *= shape[--axes];
  }
  if (!axes && run && reinterpret_cast<uintptr_t>(input.data) % kAlignment == 0) {
    return ffi::Tensor::FromNDAlloc(Borrowed{input.data}, shape, input.dtype, kCpu);
  }
  ffi::Tensor packed = Allocate(shape, input.dtype, kCpu);
  const int64_t bytes = ffi::GetDataSize(1, input.dtype);
  for (int64_t done = 0; done < packed.numel(); done += run) {
    int64_t offset = 0;
    for (int64_t axis = axes - 1, rest = done / run; axis >= 0; rest /= shape[axis--]) {
      offset += rest % shape[axis] * input.strides[axis];
    }
    std::memcpy(static_cast<char*>(packed.data_ptr()) + done * bytes,
                static_cast<const char*>(input.data) + offset * bytes, run * bytes);
  }
  return packed;
}

inline int64_t ValueOf(const Json& terms, const Sizes& sizes) {
  int64_t sum = 0;
  for (const Json& term : terms.Items()) {
    int64_t product = term["factor"].Number();
    for (const Json& name : term["sizes"].Items()) product *= sizes.at(name.Text());
    sum += product;
  }
  return sum;
}

// It records the value of each symbolic size that it meets for the first time.
inline void CheckInput(const Json& declared, const Input& input, Sizes& sizes) {
  const std::string name = "input '" + declared["name"].Text() + "'";
  const std::string dtype = ffi::DLDataTypeToString(input.dtype);
  if (dtype != declared["dtype"].Text()) {
    throw std::invalid_argument(
        Message(name, " is ", dtype, ", and the model takes ", declared["dtype"].Text()));
  }
  const std::vector<Json> shape = declared["shape"].Items();
  bool fits = shape.size() == input.shape.size();
  std::vector<std::string> wanted;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (auto fixed = shape[axis].value.as<int64_t>()) {
      fits = fits && input.shape[axis] == *fixed;
      wanted.push_back(Message(*fixed));
      continue;
    }
    const std::string symbol = shape[axis].Text();
    fits = fits && input.shape[axis] >= 0 &&
           sizes.emplace(symbol, input.shape[axis]).first->second == input.shape[axis];
    wanted.push_back(sizes.count(symbol) ? Message(symbol, "=", sizes[symbol]) : symbol);
  }
  if (!fits) {
    throw std::invalid_argument(Message(name, " is [", Joined(input.shape),
                                        "], and the model takes [", Joined(wanted), "]"));
  }
  if (!input.strides.empty() && input.strides.size() != shape.size()) {
    throw std::invalid_argument(name + " needs one stride for each axis, or none");
  }
  if (!input.data && ffi::Shape(input.shape).Product()) {
    throw std::invalid_argument(name + " is a null pointer");
  }
}

inline void CheckConditions(const Json& conditions, const Sizes& sizes) {
  for (const Json& condition : conditions.Items()) {
    const int64_t value = ValueOf(condition["terms"], sizes);
    if (value >= 0 && value % condition["multiple_of"].Number() == 0) continue;
    std::vector<std::string> given;
    for (const auto& [name, size] : sizes) given.push_back(Message(name, "=", size));
    throw std::invalid_argument(condition["text"].Text() + "; the sizes are " + Joined(given));
  }
}

inline void CheckIndices(const Json& declared, const ffi::Tensor& indices, const Sizes& sizes) {
  for (const Json& table : declared["tables"].Items()) {
    const int64_t rows = ValueOf(table["rows"], sizes);
    const auto column = table["column"].value.as<int64_t>();
    const int64_t step = column ? indices.size(indices.ndim() - 1) : 1;
    for (int64_t at = column.value_or(0); at < indices.numel(); at += step) {
      const int64_t index = indices.dtype().bits == 64
                                ? static_cast<const int64_t*>(indices.data_ptr())[at]
                                : static_cast<const int32_t*>(indices.data_ptr())[at];
      if (-rows <= index && index < rows) continue;
      throw std::out_of_range(Message("input '", declared["name"].Text(), "' has the index ", index,
                                      ", outside the ", rows, " rows of ", table["node"].Text()));
    }
  }
}

// The CPU itself is asked where that is simple, since an emulator may show another's cpuinfo.
inline bool HasFlag(const std::string& flag, const std::string& cpuinfo) {
#if defined(__aarch64__)
  const std::map<std::string, std::pair<int, int>> bits{{"asimdhp", {AT_HWCAP, 10}},
                                                        {"asimddp", {AT_HWCAP, 20}},
                                                        {"sve", {AT_HWCAP, 22}},
                                                        {"i8mm", {AT_HWCAP2, 13}}};
  if (bits.count(flag)) return getauxval(bits.at(flag).first) >> bits.at(flag).second & 1;
#elif defined(__x86_64__)
  if (flag == "avx") return __builtin_cpu_supports("avx");
  if (flag == "avx2") return __builtin_cpu_supports("avx2");
  if (flag == "avx512f") return __builtin_cpu_supports("avx512f");
#endif
  std::istringstream lines(cpuinfo);
  for (std::string line; std::getline(lines, line);) {
    const bool is_list = line.rfind("flags", 0) == 0 || line.rfind("Features", 0) == 0;
    if (is_list && (line + " ").find(" " + flag + " ") == std::string::npos) return false;
  }
  return true;
}

inline void CheckCpu(const Json& hardware) {
  utsname system;
  uname(&system);
  if (std::string(system.machine).rfind(hardware["machine"].Text(), 0) != 0) {
    throw std::runtime_error(Message("the library is for ", hardware["machine"].Text(),
                                     ", and this machine is ", system.machine));
  }
  const std::string cpuinfo = Read("/proc/cpuinfo");
  std::vector<std::string> lacking;
  for (const Json& flag : hardware["cpu_flags"].Items()) {
    if (!HasFlag(flag.Text(), cpuinfo)) lacking.push_back(flag.Text());
  }
  if (!lacking.empty()) {
    throw std::runtime_error("the library uses instructions that this CPU lacks: " +
                             Joined(lacking));
  }
}

inline DLDevice OpenDevice(const Json& hardware, int number) {
  const int type = static_cast<int>(hardware["device_type"].Number());
  if (type == kDLCPU) return kCpu;
  const ffi::Function attribute = Global("runtime.GetDeviceAttr");
  if (!attribute(type, number, kExists).cast<bool>()) {
    throw std::runtime_error(Message("the library needs ", hardware["device"].Text(), " device ",
                                     number, ", and there is none; check the driver"));
  }
  if (const auto wanted = hardware["compute_capability"].Items(); !wanted.empty()) {
    const auto version = attribute(type, number, kComputeVersion).cast<std::string>();
    const int minor = std::stoi(version.substr(version.find('.') + 1));
    if (std::stoi(version) != wanted[0].Number() || minor < wanted[1].Number()) {
      throw std::runtime_error(Message("the library is for compute capability ", wanted[0].Number(),
                                       ".", wanted[1].Number(), ", and this GPU has ", version));
    }
  }
  return {static_cast<DLDeviceType>(type), number};
}

// TVM would count all the machine's cores before each kernel, and pin itself to the first.
inline void SetThreads(int count) {
  if (count <= 0 && !std::getenv("TVM_NUM_THREADS") && !std::getenv("OMP_NUM_THREADS")) {
    cpu_set_t usable{};
    sched_getaffinity(0, sizeof usable, &usable);
    std::set<std::string> cores;
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
      if (!CPU_ISSET(cpu, &usable)) continue;
      const std::string siblings =
          Read(Message("/sys/devices/system/cpu/cpu", cpu, "/topology/thread_siblings_list"));
      cores.insert(siblings.empty() ? Message(cpu) : siblings);
    }
    count = static_cast<int>(cores.size());
  }
  if (count > 0) setenv("TVM_NUM_THREADS", std::to_string(count).c_str(), 1);
#if defined(__x86_64__)  // on Arm, pinning keeps the threads on the big cores
  setenv("TVM_BIND_THREADS", "0", 0);
#endif
}

// An output that only gives sizes comes back from TVM as a shape, or as one number.
inline ffi::Tensor AsTensor(const ffi::Any& value, const std::string& name) {
  if (auto tensor = value.as<ffi::Tensor>()) return *tensor;
  if (auto sizes = value.as<ffi::Shape>()) {
    return CopyTo(kCpu, Packed({sizes->data(), {static_cast<int64_t>(sizes->size())}}));
  }
  if (auto size = value.as<int64_t>()) return CopyTo(kCpu, Packed({&*size, {}}));
  throw std::runtime_error("output '" + name + "' is not a tensor, so only loader.py can read it");
}

}  // namespace detail

// Calls from several threads take turns.
class Model {
 public:
  // `threads` counts only for the first model of a process, since TVM has one pool of them.
  // The default is TVM_NUM_THREADS, or else one thread for each core that the process may use.
  explicit Model(const std::string& folder, int threads = 0, int gpu = 0) {
    using namespace detail;
    const std::string path = folder + "/description.json", text = Read(path);
    if (text.empty()) throw std::runtime_error(path + ": it cannot be read");
    description_ = {ffi::json::Parse(text)};
    if (description_["format"].Number() != kFormat) {
      throw std::runtime_error(folder + ": this export needs the loader that was written with it");
    }
    CheckCpu(description_["hardware"]);
    device_ = OpenDevice(description_["hardware"], gpu);
    for (const Json& name : description_["runtime_functions"].Items()) {
      if (ffi::Function::GetGlobal(name.Text())) continue;
      throw std::runtime_error("the library calls " + name.Text() +
                               ", which this runtime of TVM lacks");
    }
    SetThreads(threads);
    library_ = ffi::Module::LoadFromFile(folder + "/" + description_["library"].Text());
    machine_ = (*library_)->GetFunction("vm_load_executable").value()().cast<ffi::Module>();
    (*machine_)->GetFunction("vm_initialization").value()(
        static_cast<int>(device_.device_type), device_.device_id, kPooledAllocator,
        static_cast<int>(kDLCPU), 0, kPooledAllocator);
    main_ = (*machine_)->GetFunction("main").value();
  }

  // The names of the "inputs" or the "outputs", in the model's order.
  std::vector<std::string> Names(const char* which) const {
    std::vector<std::string> names;
    for (const Json& each : description_[which].Items()) names.push_back(each["name"].Text());
    return names;
  }

  // It throws std::invalid_argument or std::out_of_range for a wrong input.
  Outputs Run(const Inputs& inputs) {
    using namespace detail;
    Sizes sizes;
    std::vector<ffi::Tensor> tensors = Checked(inputs, sizes);
    const std::lock_guard<std::mutex> lock(mutex_);
    if (sizes != last_sizes_ || description_["sizes_depend_on_values"].value.cast<bool>()) {
      FreeUnusedMemory();
    }
    last_sizes_ = sizes;
    const bool is_on_the_cpu = device_.device_type == kDLCPU;
    std::set<const void*> in_use;
    for (ffi::Tensor& tensor : tensors) {
      if (!is_on_the_cpu) tensor = CopyTo(device_, tensor);
      in_use.insert(tensor.data_ptr());
    }
    const std::vector<ffi::AnyView> arguments(tensors.begin(), tensors.end());
    ffi::Any result;
    try {
      main_.CallPacked(arguments.data(), static_cast<int>(arguments.size()), &result);
    } catch (const ffi::Error& error) {
      if (error.kind() == "IndexError") throw std::out_of_range(error.message());
      throw;
    }
    const std::vector<Json> declared = description_["outputs"].Items();
    Outputs outputs;
    for (size_t place = 0; place < declared.size(); ++place) {
      const std::string name = declared[place]["name"].Text();
      const ffi::Tensor tensor =
          AsTensor(declared.size() > 1 ? result.cast<ffi::json::Array>()[place] : result, name);
      // The caller may change an output, so it must share no memory with another array.
      const bool is_shared = !in_use.insert(tensor.data_ptr()).second ||
                             declared[place]["may_be_stored"].value.cast<bool>();
      outputs.emplace(name, is_on_the_cpu && !is_shared ? tensor : CopyTo(kCpu, tensor));
    }
    if (!is_on_the_cpu) Global("runtime.Device_StreamSync")(device_, int64_t{0});
    return outputs;
  }

 private:
  void FreeUnusedMemory() {
    // TVM keeps a buffer for each size that it has seen, and reuses it only for that size.
    detail::Global("vm.builtin.memory_manager.clear")();
#ifdef __GLIBC__
    // glibc then keeps the holes in its heap, although a growing cache fits none of them.
    int64_t mapped = 0, pages = 0;
    std::ifstream("/proc/self/statm") >> mapped >> pages;
    const int64_t resident = pages * sysconf(_SC_PAGESIZE);
    if (!resident_bytes_) resident_bytes_ = resident;
    if (resident > resident_bytes_ + detail::kMostGrowthBytes) {
      malloc_trim(0);
      resident_bytes_ = 0;
    }
#endif
  }

  // The tensors in the library's order.
  std::vector<ffi::Tensor> Checked(const Inputs& inputs, detail::Sizes& sizes) const {
    using namespace detail;
    const std::vector<Json> declared = description_["inputs"].Items();
    const std::vector<std::string> names = Names("inputs");
    const auto refuse = [&](const std::string& name, const char* problem) {
      throw std::invalid_argument(
          Message("input '", name, "' ", problem, "; the model takes ", Joined(names)));
    };
    const std::set<std::string> known(names.begin(), names.end());
    for (const auto& [name, input] : inputs) {
      if (!known.count(name)) refuse(name, "is unknown");
    }
    for (size_t place = 0; place < names.size(); ++place) {
      if (!inputs.count(names[place])) refuse(names[place], "is missing");
      CheckInput(declared[place], inputs.at(names[place]), sizes);
    }
    CheckConditions(description_["conditions"], sizes);
    std::vector<ffi::Tensor> tensors;
    for (size_t place = 0; place < names.size(); ++place) {
      tensors.push_back(Packed(inputs.at(names[place])));
      CheckIndices(declared[place], tensors.back(), sizes);
    }
    return tensors;
  }

  Json description_;
  DLDevice device_;
  ffi::Optional<ffi::Module> library_, machine_;
  ffi::Function main_;
  detail::Sizes last_sizes_;
  int64_t resident_bytes_ = 0;
  std::mutex mutex_;
};

}  // namespace loader

#endif  // TVM_HARNESS_LOADER_H_
