# A stand-in for `lab worker` with mutant schemata. It notes each request in the file $1. A mutant passes the case `cheap`, and
# in `dear` is red for the reason $2, unless that is `none`. With `rewriting`, the variants are red even when off.
request=$(cat)
field() { printf %s "$request" | sed -n "s/.*\"$1\":$2.*/\1/p"; }
case $request in *'"device":"cpu"'*) device=cpu ;; *) device=cuda ;; esac
variant=$(field variant '\([0-9]*\)')
kernel=$(field kernels '"\([^"]*\)"')/k.cu
if grep -q 'a - b' "$kernel"; then build=own; else build=${variant:-real}; fi
! grep -q LAB_TRIPWIRE "$kernel" || echo lab-tripwire-executed-0.
cases=$(field cases '\[\([^]]*\)' | tr -d '"' | tr , ' ')
echo "$device $build ${cases:-all}" >>"$1"

for name in ${cases:-dear elsewhere cheap}; do
  echo "{\"case-started\":\"$name\"}"
  case $name in dear) marks=1 cost=9 ;; cheap) marks=1 cost=0.01 ;; *) marks= cost=0.01 ;; esac
  [ "$build" != 0 ] || echo "{\"reached\":{\"marks\":[$marks],\"seconds\":$cost}}"
  echo "{\"launched\":[{\"name\":\"k\",\"code_hash\":\"$build\"}]}"
  case "$build $name $2" in
    [01]*rewriting) result='"red","reason":"nan"' ;;
    real* | 0* | *none | *rewriting | *cheap* | *elsewhere*) result='"green"' ;;
    *) result="\"red\",\"reason\":\"$2\"" ;;
  esac
  echo "{\"case\":{\"name\":\"$name\",\"status\":$result}}"
done
echo '"done"'
