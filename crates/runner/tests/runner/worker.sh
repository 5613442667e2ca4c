# A stand-in for `lab worker`. Its one kernel is the first line of k.cu, a word that says how to behave.
# $1 is a folder in which it notes each request.
request=$(cat)
field() { printf %s "$request" | sed -n "s/.*\"$1\":\"\([^\"]*\)\".*/\1/p"; }
kernel=$(head -n 1 "$(field kernels)/k.cu")
case $request in *'"device":"cpu"'*) device=cpu ;; *) device=cuda ;; esac
echo "$device $kernel" >>"$1/requests"
result() { echo "{\"case\":{\"name\":\"$1\",\"status\":\"$2\",\"reason\":$3,\"ratio\":$4}}"; }

echo "{\"device\":{\"kind\":\"$device\",\"name\":\"fake\"}}"
[ "$kernel" != dies-early ] || kill -SEGV $$
[ "$kernel" != typo ] || { echo '{"compile-failed":"k.cu:1: error: typo"}'; exit; }
echo '{"case-started":"small"}'
echo "a kernel's printf"
case $kernel in
  crash) kill -SEGV $$ ;;
  breaks) touch "$1/broken"; kill -SEGV $$ ;;
  hang) exec sleep 60 ;;
  compiles-slowly) for _ in 1 2 3 4 5 6; do echo '"compiling"'; sleep 0.5; done ;;
  panic) exit 70 ;;
esac
echo "{\"launched\":[{\"name\":\"k\",\"code_hash\":\"$kernel\"}]}"
if [ -e "$1/broken" ]; then
  [ -z "$(field save_red)" ] || mkdir -p "$(field save_red)"
  result small red '"nan"' null
elif grep -q orphan "$(field kernels)/k.cu"; then
  result small red '"not-launched"' null
elif awk -v word="$kernel" 'BEGIN { exit !(word == "double" || word + 0 > 0.002) }'; then
  result small red '"numeric"' 480
else
  result small green null 0.3
fi
[ "$kernel" = quits ] || echo '"done"'
