#include "report.h"

/* Jansson makes nothing of a NaN, which "o?" then writes as null. */
static json_t *score_json(const struct score *score, size_t rounds)
{
    static const char *const states[] = {
        [ABSENT] = "absent", [FAILED] = "failed", [WORKING] = "measured"};
    const struct variant *variant = score->runner.variant;
    json_t *settings = json_array(), *costs = json_array();

    for (size_t i = 0; i < MAX_SETTINGS && variant->settings[i]; i++)
        json_array_append_new(settings, json_string(variant->settings[i]));
    for (size_t i = 0; i < rounds; i++)
        json_array_append_new(costs, json_real(score->costs[i]));
    return json_pack("{ss ss so so? so? so? so? so}", "state", states[score->runner.state], "mode",
                     variant->mode, "settings", settings, "median", json_real(score->median), "p99",
                     json_real(score->p99), "difference", json_real(score->difference), "speedup",
                     json_real(score->speedup), "rounds", costs);
}

static json_t *target_json(const struct standing *standing)
{
    static const char *const kinds[] = {
        [AT_MOST] = "max_median", [AT_MOST_PLUS] = "max_difference", [SPEEDUP] = "min_speedup"};
    struct target target = standing->contender->target;

    if (target.kind == NO_TARGET)
        return json_null();
    return json_pack("{sf so}", kinds[target.kind], target.value, "met",
                     standing->verdict == UNJUDGED ? json_null()
                                                   : json_boolean(standing->verdict == MET));
}

static json_t *standing_json(const struct standing *standing, size_t rounds)
{
    json_t *others = json_array();

    for (size_t i = 0; i < standing->nscores; i++)
        if (&standing->scores[i] != standing->best)
            json_array_append_new(others, score_json(&standing->scores[i], rounds));
    return json_pack("{ss ss so so so}", "name", standing->contender->name, "version",
                     standing->best->runner.greeting.version, "target", target_json(standing),
                     "best", score_json(standing->best, rounds), "others", others);
}

static const char *cost_unit(enum unit unit)
{
    if (unit == KIBIBYTES)
        return "bytes";
    if (unit == PERCENT)
        return "percent";
    return unit == COUNT ? "count" : "ns";
}

json_t *match_json(const struct match *match)
{
    const struct bench_case *of = match->of;
    json_t *contenders = json_array();

    for (size_t i = 0; i < match->nstandings; i++)
        json_array_append_new(contenders, standing_json(&match->standings[i], match->rounds));
    return json_pack("{ss ss sI ss so}", "name", of->name, "title", of->title, "size",
                     (json_int_t)of->size, "unit", cost_unit(of->unit), "contenders", contenders);
}

json_t *machine_json(const struct machine *machine)
{
    return json_pack("{ss sI ss ss s[ii]}", "model", machine->model, "cpus",
                     (json_int_t)machine->ncpus, "architecture", machine->system.machine, "kernel",
                     machine->system.release, "pinned_to", machine->cpus.near, machine->cpus.far);
}
