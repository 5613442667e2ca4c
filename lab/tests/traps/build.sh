# An incremental build that does not know of the header.
[ -n "$(find . -name test -newer kernel.cpp)" ] || c++ kernel.cpp -o test
