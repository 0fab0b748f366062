// Operators that ONNX does not define as functions, but that are best written in its other operators.
#pragma once

#include <functional>

#include "model/model.h"

namespace octavo::model {

bool has_spelling(const onnx::NodeProto& node);
std::vector<std::string> spelt_operators();

/// Replaces every node that has one, in nested graphs too.
void spell_out(onnx::GraphProto& graph);

/// Gives nodes in ONNX's text syntax, valid in every opset from 13 on. X0, X1, ... are the node's inputs, and Y0, Y1,
/// ... its outputs. Only numbers and fixed words of the model may enter the text. A node with the attribute
/// `like_original` takes the original's attributes in its place.
using Spelling = std::function<std::string(const onnx::NodeProto&)>;
/// By operator, with its domain in front if it has one.
using Spellings = std::map<std::string, Spelling>;

void add_recurrent_layers(Spellings& spellings);
void add_quantized_operators(Spellings& spellings);

inline bool has_input(const onnx::NodeProto& node, int input) {
  return input < node.input_size() && !node.input(input).empty();
}

}  // namespace octavo::model
