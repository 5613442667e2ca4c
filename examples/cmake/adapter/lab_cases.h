// Reads the cases that `lab cases` writes, and writes what `lab judge` reads. C++17 on a little-endian machine, with
// no dependency: copy it into your project.
//
//   for (const lab::Case& problem : lab::read_cases(argv[1])) {
//       const lab::Tensors inputs = problem.load();
//       if (inputs.has("w.bias")) { problem.decline(argv[2], "no bias"); continue; }
//       const std::vector<float> y = run(inputs["x"], inputs["w.trellis"], ...);
//       problem.answer(argv[2], {{"y", lab::Tensor::of(y, {rows, n})}});
//   }
//
// Every failure is thrown as a std::exception.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <locale>
#include <map>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

namespace lab {

using Path = std::filesystem::path;

inline float f16_to_float(uint16_t bits) {
    const int exponent = bits >> 10 & 31, fraction = bits & 1023;
    const float size = exponent == 31  ? (fraction ? NAN : INFINITY)
                       : exponent == 0 ? std::ldexp(float(fraction), -24)
                                       : std::ldexp(float(1024 + fraction), exponent - 25);
    return bits >> 15 ? -size : size;
}

// Row-major bytes, ready for cudaMemcpy.
struct Tensor {
    std::string dtype;  // as safetensors names it: F16, BF16, F32, I16, I32, ...
    std::vector<size_t> shape;
    std::string bytes;

    // For F16 or BF16, T is any type of two bytes.
    template <typename T>
    static Tensor of(const std::vector<T>& values, std::vector<size_t> shape, std::string dtype) {
        return {dtype, shape, {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)}};
    }
    static Tensor of(const std::vector<float>& values, std::vector<size_t> shape) { return of(values, shape, "F32"); }
    static Tensor of(const std::vector<int32_t>& values, std::vector<size_t> shape) { return of(values, shape, "I32"); }

    // The bytes as elements of T, with no conversion.
    template <typename T>
    std::vector<T> elements() const {
        std::vector<T> values(bytes.size() / sizeof(T));
        bytes.copy(reinterpret_cast<char*>(values.data()), values.size() * sizeof(T));
        return values;
    }

    std::vector<float> floats() const {
        if (dtype == "F32") return elements<float>();
        if (dtype != "F16" && dtype != "BF16") throw std::runtime_error(dtype + " is not F16, BF16 or F32");
        std::vector<float> values;
        const bool is_f16 = dtype == "F16";
        for (const uint16_t bits : elements<uint16_t>()) {
            const uint32_t widened = uint32_t{bits} << 16;
            float value;
            std::memcpy(&value, &widened, sizeof value);
            values.push_back(is_f16 ? f16_to_float(bits) : value);
        }
        return values;
    }
};

struct Tensors {
    std::map<std::string, Tensor> by_name;

    bool has(const std::string& name) const { return by_name.count(name); }

    const Tensor& operator[](const std::string& name) const {
        if (!has(name)) throw std::runtime_error("the case has no tensor " + name);
        return by_name.at(name);
    }
};

namespace detail {

// As much of JSON as the lab's files need. An escape in a string stays as it is.
struct Json {
    std::string text;  // of a string, a number or a word such as null
    std::vector<std::string> keys;
    std::vector<Json> items;

    const Json& operator[](const std::string& key) const {
        for (size_t i = 0; i < keys.size(); i++)
            if (keys[i] == key) return items[i];
        throw std::runtime_error("there is no key " + key);
    }

    double number() const {
        std::istringstream digits(text);
        digits.imbue(std::locale::classic());
        double value;
        if (!(digits >> value)) throw std::runtime_error(text + " is not a number");
        return value;
    }

    // Moves `at` past the value.
    static Json parse(const std::string& source, size_t& at) {
        const auto next = [&] { return source.at(at = source.find_first_not_of(" \t\r\n,:", at)); };
        const char opening = next();
        Json value;
        if (opening == '{' || opening == '[') {
            for (at++; next() != (opening == '{' ? '}' : ']');) {
                if (opening == '{') value.keys.push_back(parse(source, at).text);
                value.items.push_back(parse(source, at));
            }
            at++;
        } else if (opening == '"') {
            const size_t start = ++at;
            while (source.at(at) != '"') at += source[at] == '\\' ? 2 : 1;
            value.text = source.substr(start, at++ - start);
        } else {
            const size_t start = at;
            at = source.find_first_of(" \t\r\n,]}", start + 1);
            value.text = source.substr(start, at - start);
        }
        return value;
    }
};

inline std::string read_file(const Path& path) {
    std::string bytes(std::filesystem::file_size(path), '\0');
    if (!std::ifstream(path, std::ios::binary).read(bytes.data(), bytes.size()))
        throw std::runtime_error("cannot read " + path.string());
    return bytes;
}

inline void write_file(const Path& path, const std::string& bytes) {
    std::filesystem::create_directories(path.parent_path());
    if (!(std::ofstream(path, std::ios::binary) << bytes).flush())
        throw std::runtime_error("cannot write " + path.string());
}

}  // namespace detail

struct Case {
    std::string gate, name;
    Path folder;
    detail::Json entry;

    // Empty where the parameter is null.
    std::optional<double> parameter(const std::string& key) const {
        return entry[key].text == "null" ? std::nullopt : std::optional(entry[key].number());
    }

    Tensors load() const {
        const std::string file = detail::read_file(folder / (name + ".safetensors"));
        uint64_t header_length = 0;
        file.copy(reinterpret_cast<char*>(&header_length), sizeof header_length);
        size_t at = sizeof header_length;
        const detail::Json header = detail::Json::parse(file, at);
        Tensors tensors;
        for (size_t i = 0; i < header.keys.size(); i++) {
            const detail::Json& stored = header.items[i];
            const size_t start = std::stoull(stored["data_offsets"].items.at(0).text);
            const size_t length = std::stoull(stored["data_offsets"].items.at(1).text) - start;
            Tensor& tensor = tensors.by_name[header.keys[i]];
            tensor = {stored["dtype"].text, {}, file.substr(sizeof header_length + header_length + start, length)};
            if (tensor.bytes.size() != length) throw std::runtime_error(name + ".safetensors is cut short");
            for (const detail::Json& size : stored["shape"].items) tensor.shape.push_back(std::stoull(size.text));
        }
        return tensors;
    }

    void answer(const Path& outputs, const std::map<std::string, Tensor>& tensors) const {
        std::string header, data;
        for (const auto& [key, tensor] : tensors) {
            std::string shape;
            for (const size_t size : tensor.shape) shape += (shape.empty() ? "" : ",") + std::to_string(size);
            header += (header.empty() ? "\"" : ",\"") + key + "\":{\"dtype\":\"" + tensor.dtype + "\",\"shape\":[" +
                      shape + "],\"data_offsets\":[" + std::to_string(data.size()) + ",";
            data += tensor.bytes;
            header += std::to_string(data.size()) + "]}";
        }
        header = "{" + header + "}";
        const uint64_t length = header.size();
        const std::string prefix(reinterpret_cast<const char*>(&length), sizeof length);
        detail::write_file(outputs / (name + ".safetensors"), prefix + header + data);
    }

    void decline(const Path& outputs, const std::string& reason) const {
        detail::write_file(outputs / (name + ".skip"), reason + "\n");
    }
};

inline std::vector<Case> read_cases(const Path& folder) {
    size_t at = 0;
    const detail::Json list = detail::Json::parse(detail::read_file(folder / "cases.json"), at);
    std::vector<Case> cases;
    for (const detail::Json& entry : list["cases"].items)
        cases.push_back({list["gate"].text, entry["name"].text, folder, entry});
    return cases;
}

}  // namespace lab
