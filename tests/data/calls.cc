// Makes one call, which its second argument names, to the export of `LOOKUP` or of `APPEND`.
#include <unistd.h>

#include <iostream>

#include "loader.h"

void Print(const tvm::ffi::Tensor& tensor) {
  const float* values = static_cast<const float*>(tensor.data_ptr());
  for (int64_t at = 0; at < tensor.numel(); ++at) std::cout << values[at] << ' ';
}

long ResidentMiB() {
  long size = 0, pages = 0;
  std::ifstream("/proc/self/statm") >> size >> pages;
  return pages * sysconf(_SC_PAGESIZE) >> 20;
}

void Append(loader::Model& model) {
  const std::vector<float> row(12 * 768, 1);
  loader::Outputs last = model.Run({{"cache", {row.data(), {12, 0, 768}}}, {"new", {row.data(), {12, 1, 768}}}});
  const long before = ResidentMiB();
  for (int step = 1; step < 200; ++step) {
    last = model.Run({{"cache", last.at("present")}, {"new", {row.data(), {12, 1, 768}}}});
  }
  std::cout << last.at("present").size(1) << ' ' << ResidentMiB() - before;
}

int main(int, char** argv) try {
  loader::Model model(argv[1]);
  const std::string call = argv[2];
  if (call == "append") return Append(model), 0;
  alignas(64) float numbers[17];
  for (int at = 0; at < 17; ++at) numbers[at] = at;
  std::vector<int64_t> ids{0, 3}, steps{0, 1};
  const double wide[4] = {};
  std::string name = "ids";
  loader::Input x(numbers, {2, 2});

  if (call == "unaligned") x = {numbers + 1, {2, 2}};
  if (call == "transposed") x = {numbers, {2, 2}, {1, 2}};
  if (call == "reversed") x = {numbers + 6, {2, 2}, {-4, 1}};
  if (call == "broadcast") x = {numbers + 1, {2, 2}, {0, 0}};
  if (call == "wrong name") name = "idz";
  if (call == "wrong type") x = {wide, {2, 2}};
  if (call == "wrong rank") x = {numbers, {4}};
  if (call == "wrong size") x = {numbers, {2, 3}};
  if (call == "sizes that differ") x = {numbers, {3, 2}};
  if (call == "index past the end") ids[1] = 4;
  if (call == "index before the start") ids[1] = -5;
  if (call == "computed index") steps[1] = 2;
  if (call == "too long") ids.resize(5), steps.resize(5), x = {numbers, {5, 2}};
  const int64_t length = ids.size();
  loader::Inputs inputs{{name, {ids.data(), {length}}}, {"steps", {steps.data(), {length}}}, {"x", x}};
  if (call == "missing") inputs.erase("x");

  const loader::Outputs outputs = model.Run(inputs);
  if (call != "changed outputs") return Print(outputs.at("y")), 0;
  for (const char* each : {"same", "stored"}) static_cast<float*>(outputs.at(each).data_ptr())[0] = 9;
  for (const char* each : {"same", "stored"}) Print(model.Run(inputs).at(each));
  return 0;
} catch (const std::exception& error) {
  std::cout << error.what();
  return 1;
}
