#include "cuda/uploader.h"

#include <cstring>

#include "base/numbers.h"
#include "base/system.h"

namespace octavo::cuda {

void Uploader::upload(const Tensor& to, const Tensor& from) {
  constexpr int64_t kPieceBytes = 1 << 20;
  constexpr int kMostWorkers = 8;
  const std::scoped_lock lock(mutex_);
  if (!pool_) lanes_.resize(pool_.emplace(std::min(usable_cores(), kMostWorkers)).size());
  const auto bytes = static_cast<int64_t>(from.bytes());
  pool_->for_each(ceil_div(bytes, kPieceBytes), [&](int64_t piece, int worker) {
    const auto entered = context_.enter();
    Lane& lane = lanes_[worker];
    if (!lane.pinned) lane = {context_.allocate_on_host(kPieceBytes), context_.make_stream()};
    const int64_t first = piece * kPieceBytes, count = std::min(kPieceBytes, bytes - first);
    std::memcpy(lane.pinned.get(), from.data<char>() + first, count);
    check(driver().cuMemcpyAsync(to.data<char>() + first, lane.pinned.get(), count, lane.stream.get()),
          "copying a tensor");
    check(driver().cuStreamSynchronize(lane.stream.get()), "copying a tensor");
  });
}

}  // namespace octavo::cuda
