#!/bin/sh
# Stands in front of the linker, and gives it CUDA's shared libraries in place of the static ones.
names='\(cudart\|cublas\|cublasLt\)'
to_shared="s/-l${names}_static\\b/-l\\1/g; s/lib${names}_static\\.a/lib\\1.so/g"
copies=
case "$*" in *cudart* | *cublas* | *@*)
  for argument; do
    shift
    case $argument in
      @*)
        if grep -qs "$names" "${argument#@}"; then
          copies=${copies:-$(mktemp -d)} || exit
          copy=$(mktemp -p "$copies") && sed "$to_shared" "${argument#@}" >"$copy" || exit
          argument=@$copy uses_cuda=yes
        fi
        ;;
      *cudart* | *cublas*) argument=$(printf '%s\n' "$argument" | sed "$to_shared") uses_cuda=yes ;;
    esac
    set -- "$@" "$argument"
  done
  # A RUNPATH gives way to LD_LIBRARY_PATH, and an RPATH does not.
  set -- "$@" ${uses_cuda:+--enable-new-dtags}
  ;;
esac
trap '[ -z "$copies" ] || rm -r "$copies"' EXIT

set -f
IFS=:
# The real libraries need each other, and the linker must not take a stand-in for one.
libraries=
for folder in ${LD_LIBRARY_PATH-}; do
  [ -e "$folder/liblab-exec.so" ] || libraries=${libraries:+$libraries:}$folder
done
# A user's shared library now needs the runtime, which what links to that library may have no path to.
export LD_LIBRARY_PATH="${libraries:+$libraries:}${0%/*}/for-linking"
for folder in ${COMPILER_PATH-} $PATH; do
  if [ -x "$folder/${0##*/}" ] && [ ! -e "$folder/liblab-exec.so" ]; then
    "$folder/${0##*/}" "$@"
    exit
  fi
done
echo "cannot find ${0##*/}" >&2
exit 127
