// Lists of tensors, as PyTorch writes `split`, `unbind` and `append`. They exist only while a stage is lowered.
#include "lower/node.h"

namespace octavo::lower {
namespace {

constexpr int64_t kLongestSequence = 1 << 16;

const std::vector<Ref>& items_of(const Node& node) {
  const std::vector<Ref>* items = node->sequence_of(node[0]);
  if (items == nullptr) fail("its input is not a sequence");
  return *items;
}

// The position that an input names, from 0 to `last`, which is also the default.
int position_in(const Node& node, int input, int length, int last) {
  const int64_t given = node.has(input) ? node->guards().pin(node.size(input)) : last,
                position = given < 0 ? given + length : given;
  if (position < 0 || position > last) fail("position {} is outside a sequence of {}", given, length);
  return static_cast<int>(position);
}

Outputs split_to_sequence(const Node& node) {
  const Ref x = node[0];
  const int axis = to_axis(node.integer("axis", 0), x.rank());
  Dims sizes = node.has(1) ? node.sizes(1) : Dims{1};
  if (!node.has(1) || node[1].rank() == 0) {
    const Dim each = sizes[0];
    const int64_t count = node->guards().pin(x.size(axis).parts_of(each));
    if (count < 0 || count > kLongestSequence)
      fail("a sequence of {} is past the limit of {}", count, kLongestSequence);
    sizes.assign(count, each);
    if (count > 0 && each != 1) sizes.back() = x.size(axis) - each * (count - 1);
  }
  std::vector<Ref> items = split_along(node, axis, sizes);
  Dims squeezed = x.shape();
  squeezed.erase(squeezed.begin() + axis);
  for (Ref& item : items) {
    if (!node.has(1) && !node.flag("keepdims", true)) item = node->reshape(item, squeezed);
  }
  return node->sequence(items);
}

Outputs concat_from_sequence(const Node& node) {
  std::vector<Ref> items = items_of(node);
  if (items.empty()) fail("its sequence is empty");
  const bool stacks = node.flag("new_axis");
  const int axis = to_axis(node.integer("axis", 0), items[0].rank() + (stacks ? 1 : 0));
  for (Ref& item : items) {
    if (stacks && axis <= item.rank()) item = node->move_axis(node->reshape(item, joined({1}, item.shape())), 0, axis);
  }
  return node->concat(items, axis);
}

}  // namespace

void add_sequences(Operators& operators) {
  operators["SplitToSequence"] = {split_to_sequence};
  operators["ConcatFromSequence"] = {concat_from_sequence};
  operators["SequenceConstruct"] =
      operators["SequenceEmpty"] = {[](const Node& node) { return node->sequence(node.inputs()); }};
  operators["SequenceLength"] = {[](const Node& node) { return node->sizes_tensor({}, {count_of(items_of(node))}); }};
  operators["SequenceAt"] = {[](const Node& node) {
    const std::vector<Ref>& items = items_of(node);
    return items[position_in(node, 1, count_of(items), count_of(items) - 1)];
  }};
  operators["SequenceInsert"] = {[](const Node& node) {
    std::vector<Ref> items = items_of(node);
    // Each step keeps its own list.
    if (constexpr int kMostInserted = 4096; count_of(items) >= kMostInserted)
      fail("a sequence that grows item by item is past the limit of {}", kMostInserted);
    items.insert(items.begin() + position_in(node, 2, count_of(items), count_of(items)), node[1]);
    return node->sequence(items);
  }};
  operators["SequenceErase"] = {[](const Node& node) {
    std::vector<Ref> items = items_of(node);
    items.erase(items.begin() + position_in(node, 1, count_of(items), count_of(items) - 1));
    return node->sequence(items);
  }};
}

}  // namespace octavo::lower
