# A test on a machine that a faulty kernel can break, for every later run too.
[ ! -e "$SANDBOX/broken" ] || { echo "the GPU has fallen off the bus"; exit 1; }
./test sharp
