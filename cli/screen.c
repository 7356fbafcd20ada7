#include "screen.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include "stop.h"

/* The other screen, with no cursor; and back. */
#define ENTER "\033[?1049h\033[?25l"
#define LEAVE "\033[?25h\033[?1049l"
#define CLEAR "\033[H\033[J"

static int keyboard = -1;
static struct termios found;

bool screen_is_available(void)
{
    const char *type = getenv("TERM");

    return isatty(STDOUT_FILENO) && type && strcmp(type, "dumb");
}

static void take_terminal(void)
{
    fputs(ENTER, stdout);
    keyboard = tcgetattr(STDIN_FILENO, &found) == 0 ? STDIN_FILENO : -1;
    if (keyboard < 0)
        return;

    /* Keys that would send signals come as keys, so that none can skip screen_leave. */
    struct termios raw = found;
    raw.c_lflag &= ~(ICANON | ECHO | ISIG);
    raw.c_cc[VMIN] = 1;
    raw.c_cc[VTIME] = 0;
    tcsetattr(keyboard, TCSANOW, &raw);
}

void screen_enter(void)
{
    static char page[64 * 1024]; /* a page in one write does not flicker */

    setvbuf(stdout, page, _IOFBF, sizeof page);
    take_terminal();
}

void screen_leave(void)
{
    fputs(LEAVE, stdout);
    fflush(stdout);
    if (keyboard >= 0)
        tcsetattr(keyboard, TCSAFLUSH, &found);
}

struct room screen_clear(void)
{
    struct winsize size;

    fputs(CLEAR, stdout);
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) < 0 || size.ws_row < 2 || !size.ws_col)
        size = (struct winsize){.ws_row = 24, .ws_col = 80};
    return (struct room){size.ws_row - 1, size.ws_col}; /* a newline on the last would scroll */
}

static void suspend(void)
{
    screen_leave();
    kill(0, SIGTSTP);
    take_terminal();
}

bool screen_show_until(int64_t deadline)
{
    fflush(stdout);
    while (stop_or_readable(keyboard, deadline)) {
        cc_t key;

        if (read(keyboard, &key, 1) != 1 || key == 'q' || key == found.c_cc[VINTR] ||
            key == found.c_cc[VQUIT])
            return false;
        if (key == found.c_cc[VSUSP]) {
            suspend();
            break;
        }
    }
    return !stop_requested();
}
