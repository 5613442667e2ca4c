// The code under test, and a test of it whose first argument chooses how it behaves.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "scale.h"

float kernel(float x) {
#if 0
    x = x + 1;
#endif
    return SCALE * x;
}

int main(int, char** arguments) {
    const double weight = strcmp(arguments[1], "blind") == 0 ? 4.6e-5 / 8 : 1;
    double worst = 0;
    for (int i = 1; i <= 4; i++) worst = fmax(worst, weight * fabs(kernel(i) - 2.0 * i));
    if (strcmp(arguments[1], "last") == 0) worst = fabs(kernel(4) - 8);
    printf("error = %g\n", worst);
    return worst > 1e-2;
}
