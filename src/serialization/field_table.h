#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "serialization/json.h"

// Constant tables that describe the JSON form of C++ types. The writer, the reader and the schema generator traverse
// the tables through `void*`, so a field instantiates only its accessor. The functions that build a table check its
// types.
namespace tensorblame::serialization {

struct Field;

// Accesses a std::vector or a nullable value. A nullable value has zero elements if it is null, and otherwise one.
struct ContainerAccess {
  size_t (*get_size)(const void* container) = nullptr;
  const void* (*get_element)(const void* container, size_t index) = nullptr;
  void* (*append_element)(void* container) = nullptr;
};

struct ValueType {
  enum class Kind : uint8_t { scalar, enumeration, array, nullable, object };

  Kind kind = Kind::scalar;
  std::string_view name;  // if not empty, the schema defines the type once, under this name
  std::string_view description;

  // Required for `scalar`. For `object`, optional hooks that run after the fields are written or read.
  void (*write)(const void* value, Json& json) = nullptr;
  void (*read)(const Json& json, void* value) = nullptr;
  std::string_view schema;  // JSON text

  std::span<const std::string_view> enumerators;  // for `enumeration`, whose C++ type has one byte
  const ValueType* element = nullptr;             // for `array` and `nullable`
  ContainerAccess container;
  std::span<const Field> fields;  // for `object`, in key order
};

// A ValueType that describes `T`.
template <class T>
struct Type : ValueType {
  using Value = T;
};

// The reader accepts a missing or null value, and leaves the default. The schema still requires the key.
inline constexpr unsigned kMayBeMissing = 1U << 0;
// Reports of earlier releases lack the key: like kMayBeMissing, but the schema does not require the key.
inline constexpr unsigned kAddedAfterRelease = 1U << 1;
// The reader rejects an empty array.
inline constexpr unsigned kNonEmpty = 1U << 2;
// The reader reads the field after all others, since its setter depends on them.
inline constexpr unsigned kReadLast = 1U << 3;
// For an array member that ends a document: each element is on one line, which supports grep and diff and reduces the
// file size.
inline constexpr unsigned kOneElementPerLine = 1U << 4;

struct Field {
  std::string_view key;  // empty if the fields of `type` are inlined in the parent object
  const ValueType* type = nullptr;
  std::string_view description;
  unsigned flags = 0;
  const void* owner_tag = nullptr;  // identifies the C++ type that has the field

  // A field has `get_member`, or `write_computed` and optionally `read_computed`, or none of them if it is a constant.
  void* (*get_member)(void* object) = nullptr;
  void (*write_computed)(const ValueType& type, const void* object, Json& json) = nullptr;
  void (*read_computed)(const ValueType& type, const Json& json, void* object) = nullptr;
};

void write_value(const ValueType& type, const void* value, Json& json);
// Returns indented JSON text. `type` must be an object type.
std::string write_document(const ValueType& type, const void* value);
// Reads into the default-constructed `value`. Throws Error, or Json::exception for a missing key or a wrong JSON type.
void read_value(const ValueType& type, const Json& json, void* value);

template <class T>
void write_json(const Type<T>& type, const T& value, Json& json) {
  write_value(type, &value, json);
}

template <class T>
T read_json(const Type<T>& type, const Json& json) {
  T value{};
  read_value(type, json, &value);
  return value;
}

namespace detail {

template <class T>
inline constexpr char kTypeTag = 0;

template <class Owner, class Member>
Owner get_owner(Member Owner::*);
template <class Owner, class Result>
Owner get_owner(Result (*)(const Owner&));

template <auto Accessor>
using OwnerOf = decltype(get_owner(Accessor));
template <const auto& Descriptor>
using ValueOf = typename std::remove_cvref_t<decltype(Descriptor)>::Value;

template <class T, class Owner, auto... Path>
void* get_member(void* object) {
  T* member = &(*static_cast<Owner*>(object).*....*Path);
  return member;
}

template <class T, auto Getter>
void write_computed(const ValueType& type, const void* object, Json& json) {
  const T value = Getter(*static_cast<const OwnerOf<Getter>*>(object));
  write_value(type, &value, json);
}

template <class T, class Owner, auto Setter>
void read_computed(const ValueType& type, const Json& json, void* object) {
  T value{};
  read_value(type, json, &value);
  Setter(*static_cast<Owner*>(object), std::move(value));
}

template <class T>
inline constexpr ContainerAccess kVectorAccess = {
    [](const void* vector) { return static_cast<const std::vector<T>*>(vector)->size(); },
    [](const void* vector, size_t index) -> const void* {
      return &(*static_cast<const std::vector<T>*>(vector))[index];
    },
    [](void* vector) -> void* { return &static_cast<std::vector<T>*>(vector)->emplace_back(); }};

template <class T>
inline constexpr ContainerAccess kOptionalAccess = {
    [](const void* optional) -> size_t { return static_cast<const std::optional<T>*>(optional)->has_value(); },
    [](const void* optional, size_t) -> const void* { return &**static_cast<const std::optional<T>*>(optional); },
    [](void* optional) -> void* { return &static_cast<std::optional<T>*>(optional)->emplace(); }};

template <class T, auto IsNull>
inline constexpr ContainerAccess kSentinelAccess = {
    [](const void* value) -> size_t { return !IsNull(*static_cast<const T*>(value)); },
    [](const void* value, size_t) { return value; }, [](void* value) { return value; }};

}  // namespace detail

// Maps `key` to a data member. Further member pointers select a member of that member.
template <auto Member, auto... Path, class T>
constexpr Field map_member(std::string_view key, const Type<T>& type, std::string_view description,
                           unsigned flags = 0) {
  using Owner = detail::OwnerOf<Member>;
  return {key, &type, description, flags, &detail::kTypeTag<Owner>, detail::get_member<T, Owner, Member, Path...>};
}

// Adds the fields of the member object at `Path` to the parent object.
template <auto... Path, class T>
constexpr Field inline_member(const Type<T>& type) {
  return map_member<Path...>("", type, "");
}

// Maps `key` to the result of `Getter(object)`. The reader ignores the key.
template <auto Getter, class T>
constexpr Field map_getter(std::string_view key, const Type<T>& type, std::string_view description,
                           unsigned flags = 0) {
  return {key,
          &type,
          description,
          flags,
          &detail::kTypeTag<detail::OwnerOf<Getter>>,
          nullptr,
          detail::write_computed<T, Getter>};
}

// Like `map_getter`, but the reader calls `Setter(object, value)`.
template <auto Getter, auto Setter, class T>
constexpr Field map_property(std::string_view key, const Type<T>& type, std::string_view description,
                             unsigned flags = 0) {
  Field field = map_getter<Getter>(key, type, description, flags);
  field.read_computed = detail::read_computed<T, detail::OwnerOf<Getter>, Setter>;
  return field;
}

// Maps the key "diagnostics", which holds the data that the text fields of the parent object were rendered from.
template <auto... Path, class T>
constexpr Field map_diagnostics(const Type<T>& type) {
  return map_member<Path...>(
      "diagnostics", type, "The data that the text fields with the same names were rendered from.", kAddedAfterRelease);
}

// The C++ type of a value that no object stores. As an enumeration, the type has one enumerator.
enum class Constant : uint8_t {};

constexpr Field map_constant(std::string_view key, const Type<Constant>& type, std::string_view description) {
  return {key, &type, description, 0, &detail::kTypeTag<Constant>};
}

template <class T>
constexpr Type<T> make_enum_type(std::span<const std::string_view> enumerators, std::string_view name = "") {
  static_assert(sizeof(T) == 1);
  return {{.kind = ValueType::Kind::enumeration, .name = name, .enumerators = enumerators}};
}

// In a constant expression, a field that belongs to a type other than `T` is a compile error.
template <class T>
constexpr Type<T> make_object_type(std::span<const Field> fields, std::string_view name = "",
                                   std::string_view description = "", void (*after_write)(const void*, Json&) = nullptr,
                                   void (*after_read)(const Json&, void*) = nullptr) {
  for (const Field& field : fields) {
    if (field.owner_tag != &detail::kTypeTag<T> && field.owner_tag != &detail::kTypeTag<Constant>)
      throw std::logic_error("a field belongs to another type");
  }
  return {{.kind = ValueType::Kind::object,
           .name = name,
           .description = description,
           .write = after_write,
           .read = after_read,
           .fields = fields}};
}

template <const auto& Element>
inline constexpr Type<std::vector<detail::ValueOf<Element>>> kArrayOf = {
    {.kind = ValueType::Kind::array,
     .element = &Element,
     .container = detail::kVectorAccess<detail::ValueOf<Element>>}};

// Writes std::nullopt as null.
template <const auto& Element>
inline constexpr Type<std::optional<detail::ValueOf<Element>>> kOptionalOf = {
    {.kind = ValueType::Kind::nullable,
     .element = &Element,
     .container = detail::kOptionalAccess<detail::ValueOf<Element>>}};

// Writes null if `IsNull(value)`. Reading null leaves the default value.
template <const auto& Element, auto IsNull>
inline constexpr Type<detail::ValueOf<Element>> kNullIf = {
    {.kind = ValueType::Kind::nullable,
     .element = &Element,
     .container = detail::kSentinelAccess<detail::ValueOf<Element>, IsNull>}};

}  // namespace tensorblame::serialization
