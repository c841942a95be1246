// The one writer of SVG. A Canvas is a picture on white, and an SvgGroup is a part of it to which shapes are
// added.
//
// Later shapes cover earlier ones. Coordinates are pixels from the top left, and are written with one decimal. All text
// is made printable and escaped, so a name from a user's file cannot become markup.
#pragma once

#include <initializer_list>
#include <pugixml.hpp>
#include <span>
#include <string>
#include <utility>

namespace tutti {

using SvgAttributes = std::initializer_list<std::pair<const char*, std::string>>;

// Sets further attributes of a shape, replacing any of the same names. Returns the shape.
pugi::xml_node setAttributes(pugi::xml_node shape, SvgAttributes attributes);

// Gives a shape the text that a browser shows while the pointer is over it.
void setTooltip(pugi::xml_node shape, const std::string& words);

// A handle on an SVG element that holds shapes. It is valid while its Canvas lives.
class SvgGroup {
 public:
  static constexpr const char* kInk = "#1c2430";
  static constexpr const char* kNodeShade = "#eef2f7";

  struct Point {
    double x;
    double y;
    bool operator==(const Point&) const = default;
  };

  // Adds a group within this one. Its shapes inherit the attributes.
  SvgGroup group(SvgAttributes attributes = {});
  // Adds a group that is shown in its turn among `frames`, again and again. A viewer that cannot animate shows the
  // third.
  SvgGroup frame(int number, int frames, double secondsEach);

  // `middle` is half way up the letters. `anchor` says which part of the text is there: "start", "middle" or "end".
  pugi::xml_node text(Point middle, const std::string& words, const char* anchor, const char* colour = kInk);
  pugi::xml_node line(Point from, Point to, const char* colour, double width);
  pugi::xml_node polyline(std::span<const Point> points, const char* colour, double width);

  // Draws an unfilled outline. `data` is in SVG's path syntax, such as "M0 0 h10".
  pugi::xml_node path(const std::string& data, const char* colour, double width);
  pugi::xml_node disc(Point middle, double radius, const char* fill, const char* stroke);
  pugi::xml_node box(Point corner, double width, double height, const char* fill);

 protected:
  pugi::xml_node element_;
};

class Canvas : public SvgGroup {
 public:
  // An empty title draws nothing.
  Canvas(double width, double height, const std::string& title, int fontSize = 13);

  // Changes the size, for a picture whose extent is known only once it is drawn.
  void resize(double width, double height);

  // The text of an SVG file, which may also be embedded in an HTML page.
  std::string toText() const;

 private:
  pugi::xml_document document_;
  pugi::xml_node background_;
};

}  // namespace tutti
