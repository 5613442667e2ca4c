// Names in the declarations of exllamav3's launchers, which are not used.
#pragma once

namespace at {
class Tensor;
}
namespace c10 {
template <class T>
class optional;
}
