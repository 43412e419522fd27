#pragma once
#include "../check.h"

extern pid_t bystander;

/* Runs `abuse` twice, each time in a child. A process that was there before must still work after each,
 * and the memory must come back. The first round lets the server's own tables grow. */
void check_harmless(void (*abuse)(bool is_warm_up));
