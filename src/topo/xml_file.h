// A wrapper of pugixml for topology and graph files. It reads typed attributes, with errors that name the file and the
// line, and writes XML in the form that NCCL can read.
#pragma once

#include <cstdint>
#include <optional>
#include <pugixml.hpp>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/text.h"
#include "topo/node.h"

namespace tutti::topo {

using Element = pugi::xml_node;

class XmlFile {
 public:
  // These throw if the text is malformed, or over 16 MiB or 64 levels deep.
  explicit XmlFile(const std::string& path);
  XmlFile(std::string name, std::string bytes);

  Element root() const { return document_.document_element(); }

  // Returns the error "FILE:LINE: message". For a file in UTF-16 or UTF-32 the line is left out.
  Error errorAt(Element element, std::string_view message) const;

  // These return an attribute's value. An absent or blank attribute gives `fallback`, and a malformed one throws.
  int integer(Element element, const char* name, int fallback = 0) const;
  uint64_t hexadecimal(Element element, const char* name, uint64_t fallback = 0) const;
  double real(Element element, const char* name) const;
  std::optional<bool> flag(Element element, const char* name) const;
  std::vector<int> mask(Element element, const char* name) const;

  // Unlike the above, this throws if the attribute is absent.
  BusId busId(Element element, const char* name) const;

  // Returns the error for an attribute that is not what was `expected`, such as "a number".
  Error badValue(Element element, const char* name, std::string_view expected) const;

 private:
  Error errorAtOffset(ptrdiff_t offset, std::string_view message) const;

  std::string name_;
  std::string bytes_;
  pugi::xml_document document_;
  pugi::xml_encoding encoding_ = pugi::encoding_utf8;
};

// Returns an attribute's text, trimmed. It is empty if the attribute is absent.
std::string textOf(Element element, const char* name);

inline bool isNamed(Element element, std::string_view name) { return element.name() == name; }

template <class Value>
void setAttribute(Element element, const char* name, const Value& value) {
  element.append_attribute(name) = printable(fmt::format("{}", value)).c_str();
}

// Prints a document in the subset of XML that NCCL writes: no declaration, and no blank before "/>".
std::string toText(const pugi::xml_document& document);

}  // namespace tutti::topo
