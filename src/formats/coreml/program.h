#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/input_constraints.h"
#include "tensor/tensor.h"

// The syntax tree of a MIL program, parsed from text or protobuf.
namespace tensorblame::coreml {

inline constexpr int kMaxNestingDepth = 64;  // for blocks and types
inline constexpr int kMaxSupportedVersion = 26;

struct ElementType {
  std::string_view name;  // spelling in MIL text
  int protobuf_code;
  int blob_code;  // zero if weight files do not support the type
  int bit_width;
  std::optional<DType> storage_dtype;  // wider than `bit_width` if DType lacks that width; nullopt for strings
};

// These functions return null if no element type matches.
const ElementType* find_element_type_by_name(std::string_view name);
const ElementType* find_element_type_by_code(int64_t protobuf_code);

struct Type {
  const ElementType* element_type = nullptr;  // null for a non-tensor type, or if the text omits the type
  std::optional<Shape> shape;                 // -1 for a dynamic dimension
  bool is_state = false;
};

struct BlobLocation {
  std::string path;
  uint64_t offset = 0;
};

// At most one of `tensor`, `strings` and `blob` is set; none for a tuple, a list or a dictionary.
struct Literal {
  Type type;
  Tensor tensor;
  std::optional<std::vector<std::string>> strings;
  std::optional<BlobLocation> blob;
};

struct Operand {
  std::string variable;
  std::shared_ptr<const Literal> literal;  // null for a variable
};

struct Variable {
  std::string name;
  Type type;
};

struct Block;

struct Statement {
  std::string op_type;
  std::vector<Variable> results;
  // Includes attributes, since some operators store parameters as attributes. Excludes the attribute "name".
  std::map<std::string, std::vector<Operand>, std::less<>> arguments;
  std::vector<Block> blocks;
  int line = 0;  // zero unless parsed from text
};

struct Block {
  std::vector<Variable> inputs;
  std::vector<Statement> statements;
  std::vector<std::string> outputs;
};

struct Function {
  std::string name;
  int version = 0;  // iOS version; zero if the text omits it
  Block body;
  std::map<std::string, InputConstraints> input_constraints;  // keyed by input name
};

struct Program {
  std::vector<Function> functions;
  std::string default_function;
  bool has_missing_types = false;  // each <...> was stripped as an HTML tag
};

// Error messages name `path`.
Program parse_text(const std::filesystem::path& path, std::string_view text);
Program parse_protobuf(const std::filesystem::path& path, const std::shared_ptr<Buffer>& file);

// Returns the serialised size of a tensor of `type`, whose shape must be static.
int64_t get_stored_byte_count(const Type& type);
// Returns a view of `bytes`, or an unpacked copy if DType lacks the bit width. Throws if the size does not match
// `type`.
Tensor make_constant_tensor(const Type& type, std::shared_ptr<Buffer> bytes);
// These overloads throw if the size of `values` does not match `type`.
Tensor make_constant_tensor(const Type& type, const std::vector<int64_t>& values);
Tensor make_constant_tensor(const Type& type, const std::vector<double>& values);

}  // namespace tensorblame::coreml
