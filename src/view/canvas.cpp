#include "view/canvas.h"

#include <fmt/core.h>

#include <cmath>
#include <sstream>

#include "base/text.h"

namespace tutti {
namespace {

std::string number(double value) { return fmt::format("{}", std::round(value * 10) / 10); }

}  // namespace

pugi::xml_node setAttributes(pugi::xml_node shape, SvgAttributes attributes) {
  for (const auto& [name, value] : attributes) {
    pugi::xml_attribute attribute = shape.attribute(name);
    if (attribute.empty()) attribute = shape.append_attribute(name);
    attribute = printable(value).c_str();
  }
  return shape;
}

void setTooltip(pugi::xml_node shape, const std::string& words) {
  shape.append_child("title").text() = printable(words).c_str();
}

SvgGroup SvgGroup::group(SvgAttributes attributes) {
  SvgGroup inner;
  inner.element_ = setAttributes(element_.append_child("g"), attributes);
  return inner;
}

SvgGroup SvgGroup::frame(int number, int frames, double secondsEach) {
  SvgGroup added = group({{"visibility", number == 2 ? "visible" : "hidden"}});
  std::string values;
  for (int each = 0; each < frames; ++each)
    values += fmt::format("{}{}", each == 0 ? "" : ";", each == number ? "visible" : "hidden");
  setAttributes(added.element_.append_child("animate"), {{"attributeName", "visibility"},
                                                         {"values", values},
                                                         {"dur", fmt::format("{:g}s", frames * secondsEach)},
                                                         {"repeatCount", "indefinite"}});
  return added;
}

pugi::xml_node SvgGroup::text(Point middle, const std::string& words, const char* anchor, const char* colour) {
  constexpr double kMiddleToBaseline = 4.5;
  const pugi::xml_node shape = element_.append_child("text");
  shape.text() = printable(words).c_str();
  return setAttributes(shape, {{"x", number(middle.x)},
                               {"y", number(middle.y + kMiddleToBaseline)},
                               {"text-anchor", anchor},
                               {"fill", colour}});
}

pugi::xml_node SvgGroup::line(Point from, Point to, const char* colour, double width) {
  const std::string data = fmt::format("M{} {}L{} {}", number(from.x), number(from.y), number(to.x), number(to.y));
  return setAttributes(element_.append_child("path"),
                       {{"d", data}, {"stroke", colour}, {"stroke-width", number(width)}});
}

pugi::xml_node SvgGroup::polyline(std::span<const Point> points, const char* colour, double width) {
  std::string list;
  for (const Point& point : points) list += fmt::format("{},{} ", number(point.x), number(point.y));
  return setAttributes(element_.append_child("polyline"),
                       {{"points", list}, {"stroke", colour}, {"stroke-width", number(width)}, {"fill", "none"}});
}

pugi::xml_node SvgGroup::path(const std::string& data, const char* colour, double width) {
  return setAttributes(element_.append_child("path"),
                       {{"d", data}, {"stroke", colour}, {"stroke-width", number(width)}, {"fill", "none"}});
}

pugi::xml_node SvgGroup::disc(Point middle, double radius, const char* fill, const char* stroke) {
  return setAttributes(
      element_.append_child("circle"),
      {{"cx", number(middle.x)}, {"cy", number(middle.y)}, {"r", number(radius)}, {"fill", fill}, {"stroke", stroke}});
}

pugi::xml_node SvgGroup::box(Point corner, double width, double height, const char* fill) {
  return setAttributes(element_.append_child("rect"), {{"x", number(corner.x)},
                                                       {"y", number(corner.y)},
                                                       {"width", number(width)},
                                                       {"height", number(height)},
                                                       {"fill", fill}});
}

Canvas::Canvas(double width, double height, const std::string& title, int fontSize) {
  element_ = setAttributes(
      document_.append_child("svg"),
      {{"xmlns", "http://www.w3.org/2000/svg"}, {"font-family", "sans-serif"}, {"font-size", number(fontSize)}});
  background_ = box({0, 0}, width, height, "white");
  resize(width, height);
  if (!title.empty()) setAttributes(text({16, 24}, title, "start"), {{"font-size", "15"}, {"font-weight", "bold"}});
}

void Canvas::resize(double width, double height) {
  const SvgAttributes size = {{"width", number(width)}, {"height", number(height)}};
  setAttributes(background_, size);
  setAttributes(element_, size);
  setAttributes(element_, {{"viewBox", fmt::format("0 0 {} {}", number(width), number(height))}});
}

std::string Canvas::toText() const {
  std::stringstream lines;
  document_.save(lines, "  ", pugi::format_indent | pugi::format_no_declaration, pugi::encoding_utf8);
  std::string svg;
  for (std::string each; std::getline(lines, each);) {
    // pugixml puts a needless space before the end of an empty element.
    if (each.ends_with(" />")) each.erase(each.size() - 3, 1);
    svg += each + "\n";
  }
  return svg;
}

}  // namespace tutti
