#include "match.h"

#include "stats.h"

#include <err.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Every variant of every contender, in the order that they play. */
struct lineup {
    struct score *scores[MAX_CONTENDERS * MAX_VARIANTS];
    size_t count;
};

static void enter(struct match *match, struct lineup *lineup, const struct contender *contender,
                  struct cpu_pair cpus)
{
    static const struct variant only[] = {{.mode = ""}, {0}};
    const struct variant *variant = contender->variants ? contender->variants : only;
    struct standing *standing = &match->standings[match->nstandings++];
    size_t size = contender->size ? contender->size : match->of->size;

    standing->contender = contender;
    for (; variant->mode; variant++) {
        if (standing->nscores == MAX_VARIANTS)
            errx(1, "%s has too many variants", contender->name);
        struct score *score = &standing->scores[standing->nscores++];
        score->runner = runner_start(contender, variant, size, cpus);
        lineup->scores[lineup->count++] = score;
    }
}

/* Odd rounds go backwards, so that drift and a predecessor's leavings favour nobody. */
static void play_round(const struct lineup *lineup, size_t round)
{
    for (size_t i = 0; i < lineup->count; i++) {
        struct score *score = lineup->scores[round % 2 ? lineup->count - 1 - i : i];
        score->costs[round] = runner_ask(&score->runner, ORDER_ROUND);
    }
}

static bool working(const struct score *score)
{
    return score->runner.state == WORKING;
}

static double minus(double a, double b)
{
    return a - b;
}

static double over(double a, double b)
{
    return a / b;
}

static double paired_median(const struct score *a, double (*compare)(double, double),
                            const struct score *b, size_t rounds)
{
    double values[MAX_ROUNDS];

    if (a == b || !working(a) || !working(b))
        return NAN;
    for (size_t i = 0; i < rounds; i++)
        values[i] = compare(a->costs[i], b->costs[i]);
    return quantile(values, rounds, 0.5);
}

static double cost_quantile(const struct score *score, size_t rounds, double share)
{
    double costs[MAX_ROUNDS];

    memcpy(costs, score->costs, sizeof costs);
    return working(score) ? quantile(costs, rounds, share) : NAN;
}

static void retire(struct score *score, size_t rounds)
{
    double p99 = runner_ask(&score->runner, ORDER_P99);

    runner_stop(&score->runner);
    score->median = cost_quantile(score, rounds, 0.5);
    score->p99 = working(score) && !isnan(p99) ? p99 : cost_quantile(score, rounds, 0.99);
}

static enum verdict verdict(struct target target, const struct score *score)
{
    double margin = NAN;

    if (target.kind == AT_MOST)
        margin = target.value - score->median;
    else if (target.kind == AT_MOST_PLUS)
        margin = target.value - score->difference;
    else if (target.kind == SPEEDUP)
        margin = score->speedup - target.value;
    if (isnan(margin))
        return UNJUDGED;
    return margin >= 0 ? MET : MISSED;
}

/* A contender's best variant is the one that ferry does worst against. */
static bool beats(const struct score *a, const struct score *b)
{
    if (!working(a) || !working(b))
        return working(a);
    return isnan(a->speedup) ? a->median < b->median : a->speedup < b->speedup;
}

static void judge(struct standing *standing, const struct score *ferry, size_t rounds)
{
    standing->best = &standing->scores[0];
    for (size_t i = 0; i < standing->nscores; i++) {
        struct score *score = &standing->scores[i];
        score->difference = paired_median(ferry, minus, score, rounds);
        score->speedup = paired_median(score, over, ferry, rounds);
        if (beats(score, standing->best))
            standing->best = score;
    }
    standing->verdict = verdict(standing->contender->target, standing->best);
}

struct match *match_play(const struct bench_case *of, size_t rounds, struct cpu_pair cpus)
{
    struct match *match = calloc(1, sizeof *match);
    struct lineup lineup = {.count = 0};

    if (!match)
        err(1, "calloc");
    match->of = of;
    match->rounds = of->one_round ? 1 : rounds;
    if (of->max_rounds && match->rounds > of->max_rounds)
        match->rounds = of->max_rounds;
    if (of->one_core)
        cpus.far = cpus.near;
    if (cores_allowed(0).count < of->min_cores)
        return match;

    for (size_t i = 0; i < MAX_CONTENDERS && of->contenders[i].name; i++)
        enter(match, &lineup, &of->contenders[i], cpus);
    for (size_t i = 0; i < lineup.count; i++)
        runner_await(&lineup.scores[i]->runner);
    for (size_t round = 0; round < match->rounds; round++)
        play_round(&lineup, round);
    for (size_t i = 0; i < lineup.count; i++)
        retire(lineup.scores[i], match->rounds);
    for (size_t i = 0; i < match->nstandings; i++)
        judge(&match->standings[i], &match->standings[0].scores[0], match->rounds);
    return match;
}

bool match_failed(const struct match *match)
{
    for (size_t i = 0; i < match->nstandings; i++)
        if (match->standings[i].best->runner.state == FAILED)
            return true;
    return false;
}
