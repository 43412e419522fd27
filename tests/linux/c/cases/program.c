/* The settings of the program that this folder's files make up. */
#include "../check.h"

const unsigned seconds_per_case = 30;
const bool needs_server = false;
