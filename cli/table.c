#include "table.h"

#include <locale.h>
#include <stdarg.h>
#include <string.h>
#include <wchar.h>

#include "text.h"

#define GAP 2

void table_start(struct table *table, const char *alignment, const char *const *headings)
{
    setlocale(LC_CTYPE, "C.UTF-8"); /* for measure: cells are UTF-8 whatever the user's locale */
    *table = (struct table){.alignment = alignment};
    for (size_t column = 0; alignment[column]; column++)
        table_cell(table, "%s", headings[column]);
}

void table_cell(struct table *table, const char *format, ...)
{
    char text[1024];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);

    char **grown = reallocarray(table->cells, table->count + 1, sizeof *grown);
    if (grown) {
        table->cells = grown;
        grown[table->count] = text_escaped(text, strlen(text), "");
    }
    table->out_of_memory |= !grown || !grown[table->count++];
}

void table_skip_to(struct table *table, size_t column)
{
    while (table->count % strlen(table->alignment) < column && !table->out_of_memory)
        table_cell(table, "%s", "");
}

/* Gives the bytes of `cell` that fit in `*columns`, and leaves there how many those take. */
static size_t measure(const char *cell, int *columns)
{
    size_t total = strlen(cell), len = 0;
    int width = 0;

    while (len < total) {
        wchar_t character;
        int bytes = mbtowc(&character, cell + len, total - len);
        int cells = bytes > 0 ? abs(wcwidth(character)) : 1;

        if (cells > *columns - width)
            break;
        width += cells;
        len += abs(bytes);
    }
    *columns = width;
    return len;
}

static int width_of(const char *cell)
{
    int width = INT_MAX;

    measure(cell, &width);
    return width;
}

/* Spaces are printed only before text, so that no line ends with them. */
static void print_row(FILE *stream, char *const *cells, const char *alignment, const int *widths,
                      int room)
{
    int printed = 0, left_edge = 0;

    for (size_t column = 0; alignment[column]; left_edge += widths[column++] + GAP) {
        const char *cell = cells[column];
        int start = left_edge + (alignment[column] == 'r' ? widths[column] - width_of(cell) : 0);
        int width = room - start, len = measure(cell, &width);

        if (len > 0) {
            fprintf(stream, "%*s%.*s", start - printed, "", len, cell);
            printed = start + width;
        }
    }
    fputc('\n', stream);
}

static void print_table(const struct table *table, FILE *stream, struct room room)
{
    size_t columns = strlen(table->alignment), rows = table->count / columns;
    size_t shown = rows <= room.lines ? rows : room.lines - 1;
    int widths[MAX_COLUMNS] = {0};

    for (size_t i = 0; i < shown * columns; i++) {
        int width = width_of(table->cells[i]);

        if (width > widths[i % columns])
            widths[i % columns] = width;
    }
    for (size_t row = 0; row < shown; row++)
        print_row(stream, table->cells + row * columns, table->alignment, widths, room.columns);
    if (shown < rows)
        fprintf(stream, "and %zu more lines\n", rows - shown);
}

int table_finish(struct table *table, FILE *stream, struct room room)
{
    if (!table->out_of_memory)
        print_table(table, stream, room);
    for (size_t i = 0; i < table->count; i++)
        free(table->cells[i]);
    free(table->cells);
    return table->out_of_memory ? fail("out of memory") : EXIT_SUCCESS;
}
