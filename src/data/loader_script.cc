#include "data/loader_script.h"

#include <cstring>

#include "base/embedded.h"
#include "base/error.h"
#include "data/array_files.h"

namespace octavo::data {
namespace {

std::vector<std::string> command_for(const std::string& script, const std::vector<std::string>& input_names) {
  const std::string file = LoaderScript::file_of(script);
  read_file(file, 0, 1);
  std::vector<std::string> command = {users_python(), "-c", loader_files()[0].text, file,
                                      file == script ? "load_data" : script.substr(file.size() + 1)};
  command.insert(command.end(), input_names.begin(), input_names.end());
  return command;
}

}  // namespace

LoaderScript::LoaderScript(const std::string& script, const std::vector<std::string>& input_names)
    : script_(script), child_(command_for(script, input_names)) {}

fs::path LoaderScript::file_of(const std::string& script) {
  std::error_code ignored;
  return fs::exists(script, ignored) ? script : script.substr(0, script.rfind(':'));
}

// Each batch is its length and a .npz; a length of 0 ends them.
std::optional<Tensors> LoaderScript::next() {
  std::uint64_t length = 0;
  std::optional<std::string> bytes = child_.read(sizeof length);
  if (bytes) {
    std::memcpy(&length, bytes->data(), sizeof length);
    bytes = child_.read(length);
  }
  if (bytes && length > 0) return within(script_, [&] { return parse_numpy(*bytes); });
  child_.wait();
  if (!bytes) fail("the data loader {} failed; its own message is above", script_);
  return std::nullopt;
}

}  // namespace octavo::data
