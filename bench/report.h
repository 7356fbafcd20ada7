/* The results, as a table and as JSON. */
#ifndef BENCH_REPORT_H
#define BENCH_REPORT_H

#include "match.h"

#include <jansson.h>

void print_machine(const struct machine *machine, size_t rounds);

/* Shows each contender's best variant, or with `every_variant` all of them. */
void print_match(const struct match *match, bool every_variant);

/* The caller owns what these return. Figures are costs, as the players report them. */
json_t *machine_json(const struct machine *machine);
json_t *match_json(const struct match *match);

#endif
