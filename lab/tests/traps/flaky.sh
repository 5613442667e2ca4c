# Red on every second run.
mkdir "$SANDBOX/odd" || { rmdir "$SANDBOX/odd"; exit 1; }
./test sharp
