extern "C++" { namespace lab {
// All ones is NaN in every floating-point type, and in vectors of them.
LAB_GENERIC T nan(T v) { for (unsigned i = 0; i < sizeof v; i++) reinterpret_cast<unsigned char*>(&v)[i] = 255; return v; }
} }
