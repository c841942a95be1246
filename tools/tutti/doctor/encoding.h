// Encodes the messages between the doctor's processes, and writes its report as JSON.
#pragma once

#include <string>
#include <string_view>

namespace tutti::doctor {

class Report;

// These are base/wire.h's encoding, for NodeFacts, ProbeRequest and Outcome. Decoding throws an Error if the bytes are
// not such a message, as when another version of the program wrote them.
template <class Message>
std::string encode(const Message& message);
template <class Message>
Message decode(std::string_view bytes);

std::string toJson(const Report& report);

}  // namespace tutti::doctor
