// Strict reading of a JSON object. Every failure is a std::invalid_argument that names the key.
#pragma once

#include <nlohmann/json.hpp>
#include <set>

namespace npu::targets {

using Json = nlohmann::ordered_json;

inline constexpr size_t kMaxFileBytes = 1 << 20;

// Refuses a repeated key, deep nesting, and anything but one object.
Json parse_object(const std::string& text);

// A value that is spelled as people type it, such as "4 MiB", is replaced in the object by its plain form.
class Section {
 public:
  // `path` is empty at the top. Refuses a key that is not among `keys`.
  Section(Json& object, std::string path, const std::vector<std::string>& keys);

  bool has(const std::string& key) const { return object_.contains(key); }
  double number(const std::string& key, double least, double most) const;
  int64_t integer(const std::string& key, int64_t least, int64_t most) const;
  // For optional keys.
  double number_or(double absent, const std::string& key, double least, double most) const {
    return has(key) ? number(key, least, most) : absent;
  }
  int64_t integer_or(int64_t absent, const std::string& key, int64_t least, int64_t most) const {
    return has(key) ? integer(key, least, most) : absent;
  }
  bool flag(const std::string& key) const;
  std::string text(const std::string& key) const;
  // These give positions in `names`.
  size_t choice(const std::string& key, const std::vector<std::string>& names) const;
  std::vector<size_t> choices(const std::string& key, const std::vector<std::string>& names) const;
  Section section(const std::string& key, const std::vector<std::string>& keys) const;
  // At least one.
  std::vector<Section> sections(const std::string& key, const std::vector<std::string>& keys) const;

  [[noreturn]] void refuse(const std::string& key, const std::string& wanted) const;

 private:
  std::string path_of(const std::string& key) const { return path_.empty() ? key : path_ + "." + key; }
  Json& at(const std::string& key) const;
  double quantity(const std::string& key) const;

  Json& object_;
  std::string path_;
};

std::string listed(const std::vector<std::string>& names);

}  // namespace npu::targets
