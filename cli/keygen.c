/* ferry keygen */
#include <ferry/ferry.h>

#include "command.h"
#include "draft.h"
#include "text.h"

static int run_keygen(char **operands)
{
    struct draft file = {
        .path = operands[0],
        .secret = true,
        .if_exists = "a key is never replaced, since what it sealed would be lost",
    };
    ferry_key key;
    int status = EXIT_SUCCESS;

    if (draft_open(&file) != EXIT_SUCCESS)
        return EXIT_FAILURE;
    if (ferry_key_new(&key) < 0 || ferry_key_write(&key, file.fd) < 0)
        status = fail("%s", ferry_error());
    ferry_key_wipe(&key);
    return draft_close(&file, status);
}

const struct command keygen_command = {
    .name = "keygen",
    .operands = "FILE",
    .min_operands = 1,
    .max_operands = 1,
    .summary = "Make a key file",
    .details = "Writes a new 32-byte key as one line of hex, with mode 0600 and never over an\n"
               "existing file. Keep a copy: nothing that it seals can be opened without it.\n",
    .run = run_keygen,
};
