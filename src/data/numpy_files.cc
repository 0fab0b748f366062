// .npy and .npz files.
#include <zip.h>

#include <charconv>
#include <numeric>
#include <regex>

#include "base/tensor.h"
#include "data/array_files.h"

namespace octavo {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY", kSuffix = ".npy";
constexpr std::size_t kMaxHeaderBytes = 4096;
// By DType.
constexpr std::array<std::string_view, 10> kCodes = {"f4", "f8", "i1", "u1", "i4", "i8", "b1", "f2", "i2", "u2"};

struct ArrayHeader {
  DType dtype = DType::Float32;
  Shape shape;
  bool big_endian = false, column_major = false;
  std::size_t bytes = 0;

  std::size_t data_bytes() const { return element_count(shape) * size_of(dtype); }
};

ArrayHeader parse_header(std::string_view start) {
  if (!start.starts_with(kMagic) || start.size() < 12)
    fail("this is not a NumPy file; write it with numpy.save or numpy.savez");
  const std::size_t length_bytes = start[6] == 1 ? 2 : 4;
  std::uint32_t length = 0;
  std::copy_n(start.data() + 8, length_bytes, reinterpret_cast<char*>(&length));
  if (length > kMaxHeaderBytes) fail("its header is damaged; save it again");
  const std::string text(start.substr(8 + length_bytes, length));
  const auto field = [&](const std::regex& pattern) {
    std::smatch match;
    if (!std::regex_search(text, match, pattern))
      fail("it is not a plain array, or its header is damaged; save it again");
    return match.str(1);
  };

  static const std::regex kType(R"('descr':\s*'([<>|=][^']*)')"), kOrder(R"('fortran_order':\s*(\w+))"),
      kSizes(R"('shape':\s*\(([\d, L]*)\))");
  const std::string type = field(kType);
  const auto* const code = std::ranges::find(kCodes, type.substr(1));
  if (code == kCodes.end())
    fail("its type '{}' is not supported; save it as float32, float64, int8, uint8, int32, int64 or bool", type);
  ArrayHeader header{static_cast<DType>(code - kCodes.begin()),
                     {},
                     type[0] == '>',
                     field(kOrder) == "True",
                     8 + length_bytes + length};
  const std::string sizes = field(kSizes);
  for (std::size_t at = sizes.find_first_not_of(", L"); at != std::string::npos;
       at = sizes.find_first_not_of(", L", at)) {
    const auto [end, error] = std::from_chars(&sizes[at], sizes.data() + sizes.size(), header.shape.emplace_back());
    if (error != std::errc()) fail("its header is damaged; save it again");
    at = end - sizes.data();
  }
  return header;
}

Tensor parse_array(std::string_view bytes) {
  ArrayHeader header = parse_header(bytes);
  if (bytes.size() < header.bytes + header.data_bytes()) fail("it is cut short; copy or save it again");
  if (header.column_major) std::ranges::reverse(header.shape);
  const Tensor tensor = tensor_from_bytes(header.dtype, header.shape, bytes.substr(header.bytes));
  for (std::size_t at = 0; header.big_endian && at < tensor.bytes(); at += size_of(header.dtype)) {
    std::reverse(tensor.data<char>() + at, tensor.data<char>() + at + size_of(header.dtype));
  }
  std::vector<int> order(header.shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  return header.column_major ? transposed(tensor, order) : tensor;
}

using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;
using Source = std::unique_ptr<zip_source_t, decltype(&zip_source_free)>;

Archive open_archive(const Source& source, int flags) {
  Archive archive(zip_open_from_source(source.get(), flags, nullptr), zip_discard);
  if (!archive) fail("the archive is cut short or damaged; copy or save it again");
  zip_source_keep(source.get());
  return archive;
}

// What the archive says that each member unpacks to.
std::vector<std::uint64_t> member_sizes(zip_t* archive, std::size_t packed_bytes) {
  const std::uint64_t limit = std::max(kAlwaysUnpacked, kMaxInflation * packed_bytes);
  std::vector<std::uint64_t> sizes;
  std::uint64_t total = 0;
  for (zip_stat_t status; zip_stat_index(archive, sizes.size(), 0, &status) == 0; total += status.size) {
    if (sizes.emplace_back(status.size) > limit - total) {
      fail("it unpacks past the limit of {} GiB and {} times its own size; split it, or save it with numpy.savez",
           kAlwaysUnpacked >> 30, kMaxInflation);
    }
  }
  return sizes;
}

// Unpacks no more than both the archive and the array's own header announce.
Tensor read_member(zip_t* archive, zip_uint64_t index, std::uint64_t size) {
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> member(zip_fopen_index(archive, index, 0), zip_fclose);
  std::string bytes;
  const auto read_up_to = [&](std::size_t total) {
    for (zip_int64_t got = 1; got > 0 && bytes.size() < total;) {
      const std::size_t before = bytes.size();
      bytes.resize(std::min(total, 2 * before + kMaxHeaderBytes));
      got = member ? zip_fread(member.get(), &bytes[before], bytes.size() - before) : -1;
      if (got < 0) fail("it is damaged; copy or save the file again");
      bytes.resize(before + got);
    }
  };
  read_up_to(2 * kMaxHeaderBytes);
  const ArrayHeader header = parse_header(bytes);
  read_up_to(std::min(header.bytes + header.data_bytes(), size) + 1);  // reaching the end has the checksum verified
  return parse_array(bytes);
}

Tensors parse_archive(std::string_view bytes) {
  const Source source(zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr), zip_source_free);
  const Archive archive = open_archive(source, ZIP_RDONLY);
  Tensors tensors;
  const std::vector<std::uint64_t> sizes = member_sizes(archive.get(), bytes.size());
  if (std::ssize(sizes) != zip_get_num_entries(archive.get(), 0)) fail("the archive is damaged; copy or save it again");
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    std::string name = zip_get_name(archive.get(), i, 0);
    if (name.ends_with(kSuffix)) name.resize(name.size() - kSuffix.size());
    tensors[name] = within(fmt::format("array '{}'", name), [&] { return read_member(archive.get(), i, sizes[i]); });
  }
  // What numpy.savez calls an array that was given no name.
  if (tensors.size() == 1 && tensors.contains("arr_0")) return {{"", tensors.at("arr_0")}};
  return tensors;
}

std::string format_archive(const Tensors& tensors) {
  const Source buffer(zip_source_buffer_create(nullptr, 0, 0, nullptr), zip_source_free);
  Archive archive = open_archive(buffer, ZIP_TRUNCATE);
  std::vector<std::string> arrays;
  arrays.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) {
    const std::string& array = arrays.emplace_back(data::format_array(tensor));
    zip_source_t* source = zip_source_buffer(archive.get(), array.data(), array.size(), 0);
    const zip_int64_t index = zip_file_add(
        archive.get(), fmt::format("{}{}", name.empty() ? "arr_0" : name, kSuffix).c_str(), source, ZIP_FL_ENC_GUESS);
    if (index < 0) fail("cannot store '{}': {}", name, zip_strerror(archive.get()));
    zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0);
    constexpr zip_uint16_t kFirstDay = 1 << 5 | 1;  // so that equal tensors give equal files
    zip_file_set_dostime(archive.get(), index, 0, kFirstDay, 0);
  }
  if (zip_close(archive.get()) != 0) fail("cannot make the archive: {}", zip_strerror(archive.get()));
  std::ignore = archive.release();

  zip_stat_t status;
  if (zip_source_stat(buffer.get(), &status) != 0 || zip_source_open(buffer.get()) != 0)
    fail("there are no tensors to save");
  std::string bytes(status.size, '\0');
  zip_source_read(buffer.get(), bytes.data(), bytes.size());
  zip_source_close(buffer.get());
  return bytes;
}

}  // namespace

std::string data::format_array(const Tensor& tensor) {
  if (tensor.device().is_cuda()) fail("cannot save a tensor that is on the GPU; copy it to the host first");
  std::string text =
      fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                  size_of(tensor.dtype()) == 1 ? '|' : '<', kCodes.at(static_cast<std::size_t>(tensor.dtype())),
                  fmt::join(tensor.shape(), ", "), tensor.shape().size() == 1 ? "," : "");
  text.resize(round_up(std::ssize(text) + 11, 64) - 11, ' ');
  text += '\n';
  return fmt::format("{}{:c}{:c}{:c}{:c}{}{}", kMagic, '\1', '\0', static_cast<char>(text.size() % 256),
                     static_cast<char>(text.size() / 256), text, bytes_of(tensor));
}

Tensors data::parse_numpy(std::string_view bytes) {
  return bytes.starts_with("PK") ? parse_archive(bytes) : Tensors{{"", parse_array(bytes)}};
}

bool data::is_numpy(const fs::path& path, std::string_view bytes) {
  return bytes.starts_with("PK") || bytes.starts_with(kMagic) || path.extension() == kSuffix ||
         path.extension() == ".npz";
}

std::vector<Tensors> data::load_batches(const fs::path& path) {
  const std::string bytes = read_file(path);
  return within(path.string(),
                [&] { return is_numpy(path, bytes) ? std::vector{parse_numpy(bytes)} : parse_polygraphy(bytes); });
}

Tensors load_tensors(const fs::path& path) {
  std::vector<Tensors> batches = data::load_batches(path);
  if (batches.size() != 1) fail("{} holds {} batches, but a run takes one", path.string(), batches.size());
  return std::move(batches[0]);
}

void save_tensors(const fs::path& path, const Tensors& tensors) {
  const bool single = path.extension() == kSuffix;
  if (single && tensors.size() != 1)
    fail("{} can hold one array, but there are {}; use a .npz", path.string(), tensors.size());
  write_file(path, single ? data::format_array(tensors.begin()->second) : format_archive(tensors));
}

}  // namespace octavo
