/* What --json needs on top of Jansson. */
#ifndef CLI_JSON_H
#define CLI_JSON_H

#include <jansson.h>

/* A string of any bytes: exact if they are UTF-8, and otherwise escaped as for a terminal. */
json_t *json_from_text(const void *text, size_t len);

/* The bytes in hexadecimal. */
json_t *json_from_bytes(const void *bytes, size_t len);

/* Takes `value`. If it or `*array` is NULL or memory runs out, frees both and leaves NULL there. */
void json_append(json_t **array, json_t *value);

/* Prints and frees `value`, which is NULL if there was no memory for it. Returns an exit status. */
int json_print(FILE *stream, json_t *value);
int json_print_line(FILE *stream, json_t *value);

#endif
