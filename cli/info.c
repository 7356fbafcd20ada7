/* ferry info */
#include <inttypes.h>
#include <string.h>

#include <ferry/ferry.h>

#include "command.h"
#include "json.h"
#include "text.h"

static const char *as_json;

struct table {
    char section[32]; /* of the row above */
};

static bool is_limit(const ferry_fact *fact)
{
    return !strcmp(fact->section, "limit");
}

static void print_fact(const ferry_fact *fact, void *user)
{
    struct table *table = user;

    if (strcmp(table->section, fact->section)) {
        printf("%s%s\n", *table->section ? "\n" : "", fact->section);
        snprintf(table->section, sizeof table->section, "%s", fact->section);
    }
    printf("  %-20s ", fact->name);
    if (!fact->available)
        fputs("not available: ", stdout);
    else if (is_limit(fact))
        printf("%-11" PRIu64 " ", fact->value);
    text_put_string(stdout, fact->detail);
    putchar('\n');
}

static void collect_fact(const ferry_fact *fact, void *user)
{
    json_t *value = is_limit(fact) ? json_integer(fact->value) : NULL;
    json_t *entry = json_pack("{s:s, s:s, s:b, s:o, s:o*}", "section", fact->section, "name",
                              fact->name, "available", fact->available, "detail",
                              json_from_text(fact->detail, strlen(fact->detail)), "value", value);

    json_append(user, entry);
}

static int run_info(__attribute__((unused)) char **operands)
{
    if (!as_json) {
        ferry_info(print_fact, &(struct table){0});
        return EXIT_SUCCESS;
    }

    json_t *facts = json_array();
    ferry_info(collect_fact, &facts);
    return json_print(stdout, json_pack("{s:s, s:o}", "version", ferry_version(), "facts", facts));
}

const struct command info_command = {
    .name = "info",
    .operands = "",
    .summary = "Show what ferry can do on this machine",
    .details = "Lists versions, transports, devices, capabilities and limits. For whatever is\n"
               "not available, it says why not and what to do.\n",
    .options = {{"json", NULL, "print JSON", &as_json}},
    .run = run_info,
};
