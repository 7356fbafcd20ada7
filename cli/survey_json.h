/* A survey as `ferry ls --json` and `ferry top --json` print it. */
#ifndef CLI_SURVEY_JSON_H
#define CLI_SURVEY_JSON_H

#include <jansson.h>

#include "survey.h"

/* An array with an object for each address; NULL if memory runs out. It has rates for what
 * `earlier` saw too. */
json_t *survey_as_json(const struct survey *survey, const struct survey *earlier);

#endif
