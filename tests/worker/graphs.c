/* Random dependency graphs, with failures and cancels, against a model. */
#include "rig.h"

enum {
    GRAPHS = 200,
    MAX_NODES = 48,
    MAX_AFTER = 3,
    QUEUES = 4, /* two on each of two workers */
};

typedef enum {
    CALL_NODE,
    CALLER_SIGNALS,
    FUNCTION_SIGNALS, /* the call that is the node before it does */
} node_kind;

typedef struct {
    node_kind kind;
    ferry_event *event;
    size_t queue, after[MAX_AFTER], nafter;
    int status;   /* that a call returns */
    int error;    /* that the model expects; until then, what the caller did to it */
    bool settled; /* the caller has signalled or cancelled it */
    int64_t time; /* when it ran or was signalled */
} node;

typedef struct {
    uint64_t seed;
    ferry_queue *queues[QUEUES];
    ferry_fn stamp[QUEUES];
    node nodes[MAX_NODES];
    size_t count;
} graph;

static bool one_in(graph *g, uint64_t n)
{
    return random_below(&g->seed, n) == 0;
}

static void add_event(graph *g, node_kind kind)
{
    g->nodes[g->count++] = (node){.kind = kind, .event = new_event()};
}

static void add_call(graph *g)
{
    node *call = &g->nodes[g->count];
    ferry_event *after[MAX_AFTER];

    *call = (node){.kind = CALL_NODE, .queue = random_below(&g->seed, QUEUES)};
    call->status = one_in(g, 12) ? -1 : one_in(g, 2);
    call->nafter = g->count ? random_below(&g->seed, MAX_AFTER + 1) : 0;
    for (size_t i = 0; i < call->nafter; i++) {
        call->after[i] = random_below(&g->seed, g->count);
        after[i] = g->nodes[call->after[i]].event;
    }
    g->count++;

    ferry_request request = {.fn = g->stamp[call->queue], ARG(int, call->status), INTO(call->time)};
    request.after = after;
    request.nafter = call->nafter;
    if (g->count < MAX_NODES && one_in(g, 5)) {
        add_event(g, FUNCTION_SIGNALS);
        request.signals = &call[1].event;
        request.nsignals = 1;
    }
    call->event = submit_on(g->queues[call->queue], &request);
}

static void signal_node(graph *g, node *n)
{
    if (n->kind != CALLER_SIGNALS || n->settled)
        return;
    n->settled = true;
    n->error = one_in(g, 6) ? -EIO : 0;
    n->time = ferry_now();
    assert_ok(ferry_event_signal(n->event, n->error));
}

static void cancel_node(node *n)
{
    int err = ferry_event_cancel(n->event);

    assert_true(err == 0 || err == -EBUSY || err == -EALREADY);
    if (err == 0) {
        assert_false(n->settled);
        n->settled = true;
        n->error = -ECANCELED;
    }
}

/* What a caller might do between two submits. */
static void meddle(graph *g)
{
    node *n = &g->nodes[random_below(&g->seed, g->count)];
    int fd;

    if (one_in(g, 10))
        cancel_node(n);
    else if (one_in(g, 10))
        assert_ok(ferry_event_fd(n->event, &fd));
    else if (one_in(g, 4))
        ferry_event_wait(n->event, NULL, (int64_t)random_size(&g->seed, 17));
    else
        signal_node(g, n);
}

/* Fills in what the node must have ended with; earlier nodes are done already. */
static void predict(graph *g, node *n)
{
    if (n->kind == FUNCTION_SIGNALS && !n->settled) {
        n->error = n[-1].error;
        n->time = n[-1].time;
    }
    for (size_t i = 0; i < n->nafter; i++) {
        const node *cause = &g->nodes[n->after[i]];
        if (cause->error || cause->status < 0)
            n->error = -ECANCELED;
    }
}

/* Returns how many calls ran. */
static int check_against_model(graph *g, int number)
{
    int64_t last_on[QUEUES] = {0};
    int ran = 0;

    for (node *n = g->nodes; n < g->nodes + g->count; n++) {
        ferry_reply reply = {0};
        int err = ferry_event_wait(n->event, &reply, PATIENCE);

        predict(g, n);
        if (err != n->error)
            fail_because("graph %d, node %td: %d, not %d", number, n - g->nodes, err, n->error);
        if (n->kind != CALL_NODE)
            continue;
        assert_int_equal(n->time == 0, err < 0);
        if (err < 0)
            continue;
        assert_int_equal(reply.status, n->status);
        assert_true(n->time >= last_on[n->queue]);
        for (size_t i = 0; i < n->nafter; i++)
            assert_true(n->time >= g->nodes[n->after[i]].time);
        last_on[n->queue] = n->time;
        ran++;
    }
    return ran;
}

static int run_graph(graph *g, int number)
{
    g->seed = (uint64_t)number;
    g->count = 0;
    for (size_t size = 1 + random_below(&g->seed, MAX_NODES); g->count < size; meddle(g)) {
        if (one_in(g, 6))
            add_event(g, CALLER_SIGNALS);
        else
            add_call(g);
    }
    for (size_t i = g->count; i > 0; i--)
        signal_node(g, &g->nodes[i - 1]);

    int ran = check_against_model(g, number);
    for (size_t i = 0; i < g->count; i++)
        ferry_event_unref(g->nodes[i].event);
    return ran;
}

WORKER_TEST(random_graphs_end_as_the_model_says)
{
    rig other = rig_open(r->kind, NULL);
    ferry_fn here = find(r, "stamp"), there = find(&other, "stamp");
    graph g = {.queues = {r->queue, r->control, other.queue, other.control},
               .stamp = {here, here, there, there}};
    int ran = 0;

    for (int number = 0; number < GRAPHS; number++)
        ran += run_graph(&g, number);
    assert_true(ran > GRAPHS);
    assert_int_equal(ticks(r) + ticks(&other), ran);
    rig_close(&other);
}
