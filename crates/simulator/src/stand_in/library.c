// The head of each stand-in library. Every CUDA function takes only integers, pointers and small structs of them, so
// each is forwarded as 24 words. Those past its real arguments are read from the caller's stack, and ignored.
typedef unsigned long word;

word lab_forward(const char* name, word version, const word* arguments);

#define SIX(t, x) t x##0, t x##1, t x##2, t x##3, t x##4, t x##5
#define ALL(t) SIX(t, a), SIX(t, b), SIX(t, c), SIX(t, d)
#define FORWARD(name) word name(ALL(word)) { return lab_forward(#name, VERSION, (word[]){ALL()}); }
