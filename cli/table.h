/* Text in aligned columns. Cells may hold any bytes, and are shown as text_put_string does. */
#ifndef CLI_TABLE_H
#define CLI_TABLE_H

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#define MAX_COLUMNS 12

/* The most that may be printed, in a terminal's cells. */
struct room {
    size_t lines;
    int columns;
};

#define ALL_THE_ROOM ((struct room){SIZE_MAX, INT_MAX})

struct table {
    const char *alignment; /* 'l' or 'r' for each column */
    char **cells;          /* row by row */
    size_t count;
    bool out_of_memory;
};

/* `headings` has one for each column. */
void table_start(struct table *table, const char *alignment, const char *const *headings);

void table_cell(struct table *table, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Leaves the cells of this row empty up to `column`, from 0. */
void table_skip_to(struct table *table, size_t column);

/* Prints what there is room for, and frees the table. Returns an exit status. */
int table_finish(struct table *table, FILE *stream, struct room room);

#endif
