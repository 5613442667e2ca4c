#!/bin/sh
# Stands in front of the linker, and gives it CUDA's shared libraries in place of the static ones.
case "$*" in *cudart* | *cublas*)
  for argument; do
    shift
    case $argument in
      -lcudart_static | -lcublas_static | -lcublasLt_static) argument=${argument%_static} ;;
      */libcudart_static.a | */libcublas_static.a | */libcublasLt_static.a) argument=${argument%_static.a}.so ;;
    esac
    set -- "$@" "$argument"
  done
  # A RUNPATH gives way to LD_LIBRARY_PATH, and an RPATH does not.
  set -- "$@" --enable-new-dtags
  ;;
esac

set -f
IFS=:
# The real libraries need each other, and the linker must not take a stand-in for one.
libraries=
for folder in ${LD_LIBRARY_PATH-}; do
  [ -e "$folder/liblab-exec.so" ] || libraries=${libraries:+$libraries:}$folder
done
LD_LIBRARY_PATH=$libraries
for folder in ${COMPILER_PATH-} $PATH; do
  if [ -x "$folder/${0##*/}" ] && [ ! -e "$folder/liblab-exec.so" ]; then exec "$folder/${0##*/}" "$@"; fi
done
echo "cannot find ${0##*/}" >&2
exit 127
