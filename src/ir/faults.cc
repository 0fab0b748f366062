#include "ir/faults.h"

#include <algorithm>
#include <mutex>
#include <unordered_map>

#include "base/error.h"

namespace octavo::ir {
namespace {

struct Table {
  std::mutex mutex;
  std::unordered_map<std::string, int> codes;
};

Table& table() {
  static Table faults;
  return faults;
}

}  // namespace

int fault_code(const std::string& message) {
  const std::scoped_lock lock(table().mutex);
  return table().codes.try_emplace(message, table().codes.size() + 1).first->second;
}

void raise_fault(int code) {
  const std::scoped_lock lock(table().mutex);
  throw Error(std::ranges::find(table().codes, code, [](const auto& entry) { return entry.second; })->first);
}

}  // namespace octavo::ir
