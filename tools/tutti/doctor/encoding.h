// The bytes that pass between the doctor's processes, and the JSON of its report.
#pragma once

#include <string>
#include <string_view>

namespace tutti::doctor {

class Report;

// For NodeFacts, ProbeRequest and Outcome. Decoding throws at bytes that another version of the program wrote.
template <class Message>
std::string encode(const Message& message);
template <class Message>
Message decode(std::string_view bytes);

std::string toJson(const Report& report);

}  // namespace tutti::doctor
