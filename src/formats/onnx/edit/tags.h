#pragma once

#include <cstdint>

// Field numbers from onnx.proto.
namespace tensorblame::onnx::tag {

namespace model {
inline constexpr uint32_t kIrVersion = 1, kGraph = 7, kOpset = 8, kTraining = 20, kFunction = 25;
}
namespace training {
inline constexpr uint32_t kInitialization = 1, kAlgorithm = 2;
}
namespace opset {
inline constexpr uint32_t kDomain = 1, kVersion = 2;
}
namespace graph {
inline constexpr uint32_t kNode = 1, kInitializer = 5, kInput = 11, kOutput = 12, kValueInfo = 13, kSparse = 15;
}
namespace function {
inline constexpr uint32_t kName = 1, kInput = 4, kOutput = 5, kNode = 7, kOpset = 9, kDomain = 10,
                          kAttributeDefault = 11, kValueInfo = 12;
}
namespace node {
inline constexpr uint32_t kInput = 1, kOutput = 2, kName = 3, kOpType = 4, kAttribute = 5, kDocString = 6, kDomain = 7,
                          kMetadata = 9;
}
namespace attribute {
inline constexpr uint32_t kName = 1, kFloat = 2, kInteger = 3, kString = 4, kTensor = 5, kGraph = 6, kFloats = 7,
                          kIntegers = 8, kStrings = 9, kTensors = 10, kGraphs = 11, kType = 20, kSparse = 22,
                          kSparseTensors = 23;
}
namespace tensor {
inline constexpr uint32_t kDims = 1, kType = 2, kName = 8, kRawData = 9, kExternalData = 13, kDataLocation = 14;
inline constexpr uint32_t kElementLists[] = {4, 5, 6, 7, 10, 11};
}  // namespace tensor
namespace sparse {
inline constexpr uint32_t kValues = 1, kIndices = 2;
}
namespace entry {
inline constexpr uint32_t kKey = 1, kValue = 2;
}
// ValueInfoProto, and the messages inside it.
namespace info {
inline constexpr uint32_t kName = 1, kType = 2, kTensorType = 1, kElementType = 1;
}

}  // namespace tensorblame::onnx::tag
