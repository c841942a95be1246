// How values travel between processes. There are two forms.
//
// A *fixed frame* is a plain structure that is sent as its own bytes, by toBytes() and fromBytes(). It is for what must
// have a known size, such as the handshake of a connection or the content of an ncclUniqueId.
//
// Everything else is CBOR (RFC 8949), by wire::encode() and wire::decode(). A structure takes part by listing its
// fields once, in a function that argument-dependent lookup can find, and travels as the array of those fields:
//
//   struct SplitRequest {
//     int color;
//     int key;
//     friend auto wireFields(SplitRequest& self) { return std::tie(self.color, self.key); }
//   };
//
// A field is a bool, a number, an enum class, a duration, a string, such a structure, or a vector, set, map, pair or
// optional of those. Strings travel as byte strings, so they may hold binary data or text in any encoding.
//
// Decoding trusts nothing: input that is malformed, too large, nested too deeply or not of the expected type gives an
// Error. What a value means is left to the caller, who must check that a rank exists or that an enum has such a member.
#pragma once

#include <chrono>
#include <cstdint>
#include <cstring>
#include <functional>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>

#include "base/error.h"

namespace tutti {

using Bytes = std::string;

namespace wire {

// Bounds on what decode() accepts, which limit the stack and the memory that a message can make us use.
inline constexpr size_t kMaxDepth = 16;
inline constexpr size_t kMaxValues = size_t{1} << 23;

// Throws "A message from another process is malformed: <reason>." unless `isValid`.
void require(bool isValid, const char* reason);

// Writer and Reader each refer to one value of a document. They keep nlohmann's templates, which are slow to compile,
// inside wire.cpp.
class Writer {
 public:
  explicit Writer(nlohmann::json& value) : value_(value) {}

  template <class T>
  void write(const T& value) {
    if constexpr (std::is_same_v<T, bool>) {
      setBool(value);
    } else if constexpr (std::is_enum_v<T>) {
      write(static_cast<std::underlying_type_t<T>>(value));
    } else if constexpr (std::is_floating_point_v<T>) {
      setReal(value);
    } else if constexpr (std::is_signed_v<T>) {
      setSigned(value);
    } else if constexpr (std::is_unsigned_v<T>) {
      setUnsigned(value);
    } else if constexpr (requires { value.begin(); }) {
      setArray();
      for (const auto& element : value) append().write(element);
    } else {
      // One wireFields() serves both directions, so it takes a mutable structure. Nothing is changed here.
      setArray();
      std::apply([&](const auto&... fields) { (append().write(fields), ...); }, wireFields(const_cast<T&>(value)));
    }
  }
  template <class T>
  void write(const std::optional<T>& value) {
    if (value) write(*value);  // A value that is not written stays null.
  }
  template <class First, class Second>
  void write(const std::pair<First, Second>& pair) {
    setArray();
    append().write(pair.first);
    append().write(pair.second);
  }
  template <class Count, class Period>
  void write(const std::chrono::duration<Count, Period>& duration) {
    write(duration.count());
  }
  void write(const std::string& bytes) { setBytes(bytes); }
  // A span as a field stands for a fixed frame, such as a socket address.
  void write(const std::span<char>& frame) { setBytes({frame.data(), frame.size()}); }

 private:
  void setBool(bool value);
  void setReal(double value);
  void setSigned(int64_t value);
  void setUnsigned(uint64_t value);
  void setBytes(std::string_view bytes);
  void setArray();
  // The result is valid until the next append().
  Writer append();

  nlohmann::json& value_;
};

class Reader {
 public:
  explicit Reader(const nlohmann::json& value) : value_(value) {}

  template <class T>
  void read(T& value) const {
    if constexpr (std::is_same_v<T, bool>) {
      value = asBool();
    } else if constexpr (std::is_enum_v<T>) {
      value = static_cast<T>(as<std::underlying_type_t<T>>());
    } else if constexpr (std::is_floating_point_v<T>) {
      value = asReal();
    } else if constexpr (std::is_integral_v<T>) {
      value = isNegative() ? narrow<T>(asSigned()) : narrow<T>(asUnsigned());
    } else if constexpr (requires { value.begin(); }) {
      for (size_t index = 0; index < size(); ++index) value.insert(value.end(), at(index).as<typename T::value_type>());
    } else {
      readFields(wireFields(value));
    }
  }
  template <class T>
  void read(std::optional<T>& value) const {
    if (!isNull()) read(value.emplace());
  }
  template <class First, class Second>
  void read(std::pair<First, Second>& pair) const {
    readFields(std::tie(pair.first, pair.second));
  }
  template <class Key, class Value>
  void read(std::map<Key, Value>& map) const {
    for (size_t index = 0; index < size(); ++index) map.insert(map.end(), at(index).as<std::pair<Key, Value>>());
  }
  template <class Count, class Period>
  void read(std::chrono::duration<Count, Period>& duration) const {
    duration = std::chrono::duration<Count, Period>(as<Count>());
  }
  void read(std::string& bytes) const { bytes = asBytes(); }
  void read(std::span<char>& frame) const {
    require(asBytes().size() == frame.size(), "a field has the wrong size");
    asBytes().copy(frame.data(), frame.size());
  }

 private:
  template <class T>
  T as() const {
    T value{};
    read(value);
    return value;
  }
  template <class T, class Wide>
  static T narrow(Wide number) {
    require(std::in_range<T>(number), "a number is out of range");
    return static_cast<T>(number);
  }
  template <class... Fields>
  void readFields(std::tuple<Fields...> fields) const {
    require(size() == sizeof...(Fields), "a structure has the wrong number of fields");
    size_t index = 0;
    std::apply([&](auto&... field) { (at(index++).read(field), ...); }, fields);
  }

  bool isNull() const;
  bool isNegative() const;
  // Each of these throws if the value is of another type.
  bool asBool() const;
  double asReal() const;
  int64_t asSigned() const;
  uint64_t asUnsigned() const;
  std::string_view asBytes() const;
  size_t size() const;
  Reader at(size_t index) const;

  const nlohmann::json& value_;
};

Bytes writeDocument(const std::function<void(Writer)>& write);
void readDocument(std::string_view bytes, const std::function<void(Reader)>& read);

template <class T>
Bytes encode(const T& value) {
  return writeDocument([&](Writer writer) { writer.write(value); });
}

template <class T>
T decode(std::string_view bytes) {
  T value{};
  readDocument(bytes, [&](Reader reader) { reader.read(value); });
  return value;
}

}  // namespace wire

template <class Frame>
Bytes toBytes(const Frame& frame) {
  static_assert(std::is_trivially_copyable_v<Frame>);
  return {reinterpret_cast<const char*>(&frame), sizeof frame};
}

// Reads a fixed frame from the front of `bytes`.
template <class Frame>
Frame fromBytes(std::string_view bytes) {
  static_assert(std::is_trivially_copyable_v<Frame>);
  wire::require(bytes.size() >= sizeof(Frame), "it is cut short");
  Frame frame;
  std::memcpy(static_cast<void*>(&frame), bytes.data(), sizeof frame);
  return frame;
}

}  // namespace tutti
