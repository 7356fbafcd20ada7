/* The terminal as a page that is drawn again and again, and then left as it was found. */
#ifndef CLI_SCREEN_H
#define CLI_SCREEN_H

#include "table.h"

/* Whether standard output is a terminal that can do this. */
bool screen_is_available(void);

void screen_enter(void);
void screen_leave(void);

/* Starts a new page on standard output, and gives its size. */
struct room screen_clear(void);

/* Shows the page until the deadline. False if the user quits or a stop is requested. */
bool screen_show_until(int64_t deadline);

#endif
