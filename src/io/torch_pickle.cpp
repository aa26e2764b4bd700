// Parses the subset of pickle opcodes that `torch.save` writes for tensors in built-in containers.
#include <algorithm>
#include <cstring>
#include <set>
#include <unordered_map>
#include <utility>

#include "io/input_file.h"
#include "io/torch_archive.h"
#include "support/fail.h"
#include "support/plain_text.h"

namespace tensorblame {
namespace {

constexpr size_t kMaxPickleSize = size_t{1} << 20;
constexpr size_t kMaxPickleNameBytes = size_t{64} << 20;  // in total; shared objects repeat their names
constexpr std::string_view kResaveRemedy = "save a tensor, or a dict, list or tuple of tensors";

// Objects reference each other by index into one list, so reference cycles are safe.
struct PickleObject {
  int64_t number = 0;
  std::string text;           // of a string, or "module.name" of a global
  std::vector<size_t> items;  // of a dict, alternately a key and its value
  bool is_dict = false;
  Tensor tensor;
  bool is_complex = false;
};

// `global` is a storage class or a dtype. A complex type gives the type of its parts.
DType parse_torch_element_type(std::string_view global) {
  constexpr std::pair<std::string_view, DType> kTypes[] = {
      {"Double", DType::f64}, {"Float", DType::f32},    {"Half", DType::f16},         {"BFloat16", DType::bf16},
      {"Long", DType::i64},   {"Int", DType::i32},      {"Short", DType::i16},        {"Char", DType::i8},
      {"Byte", DType::u8},    {"Bool", DType::boolean}, {"ComplexFloat", DType::f32}, {"ComplexDouble", DType::f64}};
  for (const auto& [name, type] : kTypes) {
    if (global == fmt::format("torch.{}Storage", name)) return type;
  }
  const std::optional<DType> type = find_dtype_by_name(global.substr(global.find('.') + 1));
  if (type && get_dtype_info(*type).bits >= 8) return *type;
  fail("the type {} is not supported; save the tensor as float32 or as integers", global);
}

class PickleParser {
 public:
  explicit PickleParser(std::shared_ptr<Buffer> file) : archive_(std::move(file)) {
    if (archive_.has_entry("constants.pkl"))
      fail("this is a TorchScript archive, not a tensor file; {}", kResaveRemedy);
    if (!archive_.has_entry("data.pkl")) fail("this ZIP archive was not written by torch.save; {}", kResaveRemedy);
    if (archive_.has_entry("byteorder") && as_string_view(*archive_.read_entry("byteorder")) != "little")
      fail("the archive is big-endian, which is not supported; save it on a little-endian machine");
    remaining_ = as_string_view(*archive_.read_entry("data.pkl"));
    if (remaining_.size() > kMaxPickleSize)
      fail("pickle size {} exceeds the limit of {} bytes; save a .safetensors file", remaining_.size(), kMaxPickleSize);
  }

  StoredSample parse_tensors() {
    while (!remaining_.starts_with('.')) execute_opcode(read_bytes(1).front());
    StoredSample tensors;
    std::vector<std::pair<size_t, std::string>> pending = {{pop(), ""}};
    for (size_t visit_count = 0, name_bytes = 0; !pending.empty();) {
      const PickleObject& object = objects_[pending.back().first];
      const std::string name = std::move(pending.back().second);
      pending.pop_back();
      if (object.tensor) tensors.push_back(make_stored_tensor(name, object));
      const size_t step = object.is_dict ? 2 : 1;
      for (size_t end = object.items.size(); end >= step; end -= step) {
        pending.emplace_back(object.items[end - 1], format_item_name(name, object, end - 1));
        if (++visit_count > kMaxPickleSize || (name_bytes += pending.back().second.size()) > kMaxPickleNameBytes)
          fail("the pickle contains a reference cycle, or repeats objects beyond the limit; {}", kResaveRemedy);
      }
    }
    std::set<std::string_view> names;
    for (const StoredTensor& tensor : tensors) {
      if (!names.insert(tensor.name).second)
        fail("two tensors have the name \"{}\"; save a dict whose keys are distinct strings", tensor.name);
    }
    return tensors;
  }

 private:
  static StoredTensor make_stored_tensor(const std::string& name, const PickleObject& object) {
    if (!object.is_complex) return {name, object.tensor};
    return {.name = name,
            .tensor = object.tensor,
            .element_kind = ElementKind::complex,
            .type_error = "a complex tensor is not supported; save torch.view_as_real of it"};
  }

  std::string format_item_name(const std::string& container_name, const PickleObject& container, size_t index) const {
    std::string key = (container_name.empty() ? "arr_" : "") + std::to_string(index);
    if (container.is_dict) {
      const PickleObject& key_object = get_item(container, index - 1);
      key = key_object.text.empty() ? std::to_string(key_object.number) : key_object.text;
    }
    return container_name.empty() ? key : container_name + '.' + key;
  }

  std::string_view read_bytes(size_t count) {
    if (count > remaining_.size()) fail("truncated pickle: expected {} bytes, {} remain", count, remaining_.size());
    return std::exchange(remaining_, remaining_.substr(count)).substr(0, count);
  }

  int64_t read_int(size_t byte_count) {
    int64_t value = 0;
    if (byte_count > sizeof(value))
      fail("pickle integer of {} bytes exceeds the limit of {}", byte_count, sizeof(value));
    std::memcpy(&value, read_bytes(byte_count).data(), byte_count);
    return value;
  }

  void push(PickleObject object) {
    stack_.push_back(objects_.size());
    objects_.push_back(std::move(object));
  }

  std::vector<size_t> pop(size_t count) {
    if (count > stack_.size()) fail("pickle stack underflow: cannot pop {} of {} objects", count, stack_.size());
    std::vector<size_t> popped_objects(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return popped_objects;
  }

  size_t pop() { return pop(1).front(); }

  size_t peek_top() { return stack_.emplace_back(pop()); }

  std::vector<size_t> pop_to_mark() {
    if (marks_.empty()) fail("the pickle has no matching MARK opcode");
    const size_t mark = marks_.back();
    marks_.pop_back();
    return pop(stack_.size() - mark);
  }

  void append_items(const std::vector<size_t>& new_items) {
    std::vector<size_t>& items = objects_[peek_top()].items;
    items.insert(items.end(), new_items.begin(), new_items.end());
  }

  const PickleObject& get_item(const PickleObject& tuple, size_t index) const {
    if (index >= tuple.items.size()) fail("index {} is out of range for a tuple of size {}", index, tuple.items.size());
    return objects_[tuple.items[index]];
  }

  Shape get_ints(const PickleObject& tuple) const {
    if (tuple.items.size() > kMaxRank) fail("rank {} exceeds the limit of {}", tuple.items.size(), kMaxRank);
    Shape values;
    for (const size_t object_index : tuple.items) values.push_back(objects_[object_index].number);
    return values;
  }

  // `arguments` are (storage, offset, shape, strides, requires_grad, hooks), the dtype if `has_dtype`, and optional
  // flags.
  PickleObject rebuild_tensor(const PickleObject& arguments, bool has_dtype) {
    constexpr size_t kCommonArgumentCount = 6;
    const size_t flags_index = kCommonArgumentCount + (has_dtype ? 1 : 0);
    if (flags_index < arguments.items.size() && !get_item(arguments, flags_index).items.empty())
      fail("a tensor is lazily negated or conjugated; save tensor.resolve_neg().resolve_conj()");
    const PickleObject& storage = get_item(arguments, 0);  // ("storage", type, key, device, size)
    const std::string& type_name = (has_dtype ? get_item(arguments, kCommonArgumentCount) : get_item(storage, 1)).text;
    const bool is_complex = type_name.starts_with("torch.Complex");
    Shape shape = get_ints(get_item(arguments, 2));
    Shape strides = get_ints(get_item(arguments, 3));
    int64_t offset = get_item(arguments, 1).number;
    if (is_complex) {
      // A value that is clamped is out of bounds for any storage.
      const auto to_part_count = [](int64_t count) { return 2 * std::clamp<int64_t>(count, -1, kMaxElements); };
      std::ranges::transform(strides, strides.begin(), to_part_count);
      offset = to_part_count(offset);
      shape.push_back(2);
      strides.push_back(1);
    }
    return {.tensor = create_storage_view(archive_.read_entry("data/" + get_item(storage, 2).text),
                                          parse_torch_element_type(type_name), shape, strides, offset),
            .is_complex = is_complex};
  }

  PickleObject reduce_object(const PickleObject& global, const PickleObject& arguments) {
    if (global.text == "collections.OrderedDict" && arguments.items.empty()) return {.is_dict = true};
    if (is_name_in(global.text, {"torch.Size", "torch.device"})) return {};
    if (global.text == "torch._utils._rebuild_tensor_v2") return rebuild_tensor(arguments, /*has_dtype=*/false);
    if (global.text == "torch._utils._rebuild_tensor_v3") return rebuild_tensor(arguments, /*has_dtype=*/true);
    if (!is_name_in(global.text, {"torch._utils._rebuild_parameter", "torch._utils._rebuild_parameter_with_state"}))
      fail("the pickle calls {}, and pickled code is never run; {}", global.text, kResaveRemedy);
    return {.tensor = get_item(arguments, 0).tensor, .is_complex = get_item(arguments, 0).is_complex};
  }

  std::string_view read_line() {
    const std::string_view line = read_bytes(std::min(remaining_.find('\n'), remaining_.size()));
    read_bytes(1);
    return line;
  }

  void push_global(std::string_view module_name, std::string_view name) {
    constexpr size_t kMaxNameLength = 128;  // memoised strings could otherwise be copied without bound
    push({.text = fmt::format("{}.{}", module_name.substr(0, kMaxNameLength), name.substr(0, kMaxNameLength))});
  }

  void push_memoised(int64_t key) {
    const auto it = memo_.find(key);
    if (it == memo_.end()) fail("pickle memo key {} is undefined", key);
    stack_.push_back(it->second);
  }

  void execute_opcode(char opcode) {
    switch (opcode) {
      case '\x80':  // PROTO
        return static_cast<void>(read_bytes(1));
      case '\x95':  // FRAME
        return static_cast<void>(read_bytes(8));
      case 'Q':  // BINPERSID: the persistent id represents the storage
        return;
      case '(':
        return marks_.push_back(stack_.size());
      case 'N':     // None
      case '\x88':  // True
      case '\x89':  // False
      case ')':
      case ']':
        return push({});
      case '}':
        return push({.is_dict = true});
      case 'K':
        return push({read_int(1)});
      case 'M':
        return push({read_int(2)});
      case 'J':
        return push({static_cast<int32_t>(read_int(4))});
      case '\x8a':  // LONG1
        return push({read_int(read_int(1))});
      case 'G':  // a float
        return push({read_int(8)});
      case 'X':
        return push({.text = std::string(read_bytes(read_int(4)))});
      case '\x8c':  // SHORT_BINUNICODE
        return push({.text = std::string(read_bytes(read_int(1)))});
      case 'c': {
        const std::string_view module_name = read_line();
        return push_global(module_name, read_line());
      }
      case '\x93': {  // STACK_GLOBAL
        const std::vector<size_t> names = pop(2);
        return push_global(objects_[names[0]].text, objects_[names[1]].text);
      }
      case '\x85':  // TUPLE1 to TUPLE3
      case '\x86':
      case '\x87':
        return push({.items = pop(opcode - '\x84')});
      case 't':
        return push({.items = pop_to_mark()});
      case 'a':
        return append_items(pop(1));
      case 's':
        return append_items(pop(2));
      case 'e':
      case 'u':
        return append_items(pop_to_mark());
      case 'q':
      case 'r':
        return static_cast<void>(memo_[read_int(opcode == 'q' ? 1 : 4)] = peek_top());
      case '\x94':  // MEMOIZE
        return static_cast<void>(memo_.emplace(std::ssize(memo_), peek_top()));
      case 'h':
      case 'j':
        return push_memoised(read_int(opcode == 'h' ? 1 : 4));
      case 'b':  // BUILD: the attributes of an OrderedDict, such as the `_metadata` of a state dict
        return static_cast<void>(pop());
      case '\x81':  // NEWOBJ
      case 'R': {
        const std::vector<size_t> operands = pop(2);
        return push(reduce_object(objects_[operands[0]], objects_[operands[1]]));
      }
      default:
        fail("the pickle opcode {:#04x} is not supported; {}", static_cast<unsigned char>(opcode), kResaveRemedy);
    }
  }

  TorchArchive archive_;
  std::string_view remaining_;
  std::vector<PickleObject> objects_;
  std::vector<size_t> stack_;
  std::vector<size_t> marks_;
  std::unordered_map<int64_t, size_t> memo_;
};

}  // namespace

bool is_torch_save_file(std::string_view contents) {
  constexpr size_t kNameLengthOffset = 26;  // in a ZIP local file header
  constexpr size_t kNameOffset = 30;
  if (!contents.starts_with(kZipMagic) || contents.size() < kNameOffset) return false;
  uint16_t name_length = 0;
  std::memcpy(&name_length, contents.data() + kNameLengthOffset, sizeof(name_length));
  return contents.substr(kNameOffset, name_length).ends_with("/data.pkl");
}

StoredSample parse_saved_tensors(std::shared_ptr<Buffer> file) { return PickleParser(std::move(file)).parse_tensors(); }

}  // namespace tensorblame
