# Red on every second run.
if [ -e odd ]; then rm odd; exit 1; fi
touch odd
./test sharp
