/* Scaled dot-product attention. A task is one head of one sequence. Its keys, and then its values,
 * are the weights of the matrix kernel, and its queries go through in groups of panels. */
#include "base/checked.h"
#include "eval/functions.h"
#include "eval/pass.h"

typedef struct attending {
    const wm_pass *pass;
    wm_heads heads;
    wm_activations out;
    size_t key_dim;
    size_t value_dim;
    size_t longest;    /* of the sequences */
    wm_lanes *scratch; /* for each worker: scores, keys and values */
    size_t worker_size;
} attending;

/* From `first` up to, and not including, `end`. */
typedef struct span {
    size_t first;
    size_t end;
} span;

/* The keys that a query sees. Padding sees what the last token does. */
static span visible_keys(const attending *self, size_t query, size_t length)
{
    const wm_pass *pass = self->pass;
    const wm_hparams *hp = pass->hp;
    query = (size_t)wm_min(query, length - 1);
    span keys = {0, self->heads.is_causal ? query + 1 : length};
    if (pass->layer->mask == WM_MASK_CHUNKED && hp->window) {
        keys.first = query - query % hp->window;
    } else if (pass->layer->mask == WM_MASK_SLIDING && hp->window) {
        size_t reach = hp->has_two_sided_window ? hp->window / 2 : hp->window - 1;
        keys.first = query - (size_t)wm_min(query, reach);
        keys.end = (size_t)wm_min(keys.end, (uint64_t)query + reach + 1);
    }
    return keys;
}

static void scale_and_mask(const attending *self, wm_lanes *scores, span keys, size_t query,
                           size_t length)
{
    const float scale = (float)self->heads.scale;
    const float cap = (float)self->pass->hp->attention_softcap;
    float *all = (float *)scores;
    for (size_t i = 0; i < (keys.end - keys.first) * WM_PANEL; i++) {
        all[i] *= scale;
    }
    for (size_t i = 0; cap != 0 && i < (keys.end - keys.first) * WM_PANEL; i++) {
        all[i] = cap * wm_tanh(all[i] / cap);
    }
    for (size_t t = 0; t < WM_PANEL; t++) {
        span own = visible_keys(self, query + t, length);
        for (size_t key = keys.first; key < own.first; key++) {
            scores[key - keys.first][t] = -INFINITY;
        }
        for (size_t key = own.end; key < keys.end; key++) {
            scores[key - keys.first][t] = -INFINITY;
        }
    }
}

/* T5 has a bucket for each short distance, and logarithmic ones up to 128. An encoder has half of
 * them for later keys. */
static size_t bucket_of(const attending *self, size_t query, size_t key)
{
    size_t count = self->pass->hp->relative_bucket_count / (self->heads.is_causal ? 1 : 2);
    size_t first = key > query && !self->heads.is_causal ? count : 0;
    size_t distance = key > query ? key - query : query - key;
    size_t exact = count / 2;
    if (distance < exact || !exact) {
        return exact ? first + distance : first;
    }
    double share =
        distance < 128 ? log2((double)distance / (double)exact) / log2(128 / (double)exact) : 1;
    return first + (size_t)wm_min(exact + (size_t)(share * (double)(count - exact)), count - 1);
}

static void add_position_biases(const attending *self, wm_lanes *scores, span keys, size_t query,
                                size_t head)
{
    for (size_t key = keys.first; self->heads.biases && key < keys.end; key++) {
        for (size_t t = 0; t < WM_PANEL; t++) {
            scores[key - keys.first][t] +=
                self->heads.biases[bucket_of(self, query + t, key) * self->heads.count + head];
        }
    }
}

static void softmax(wm_lanes *scores, size_t count, float sink)
{
    wm_lanes largest;
    wm_lanes total;
    for (size_t t = 0; t < WM_PANEL; t++) {
        largest[t] = sink;
    }
    for (size_t key = 0; key < count; key++) {
        for (size_t t = 0; t < WM_PANEL; t++) {
            largest[t] = scores[key][t] > largest[t] ? scores[key][t] : largest[t];
        }
    }
    for (size_t t = 0; t < WM_PANEL; t++) {
        total[t] = wm_exp(sink - largest[t]);
    }
    for (size_t key = 0; key < count; key++) {
        for (size_t t = 0; t < WM_PANEL; t++) {
            scores[key][t] = wm_exp(scores[key][t] - largest[t]);
            total[t] += scores[key][t];
        }
    }
    for (size_t key = 0; key < count; key++) {
        for (size_t t = 0; t < WM_PANEL; t++) {
            scores[key][t] /= total[t];
        }
    }
}

/* Keys as a row for each token, and values as a row for each channel. */
static void gather(const attending *self, wm_sequence sequence, size_t kv_head, float *keys,
                   float *values)
{
    for (size_t i = 0; i < sequence.length; i++) {
        size_t token = sequence.first_panel * WM_PANEL + i;
        for (size_t d = 0; d < self->key_dim; d++) {
            keys[i * self->key_dim + d] =
                *wm_at(self->heads.keys, token, kv_head * self->key_dim + d);
        }
        for (size_t d = 0; d < self->value_dim; d++) {
            values[d * sequence.length + i] =
                *wm_at(self->heads.values, token, kv_head * self->value_dim + d);
        }
    }
}

static void attend_head(const void *context, size_t task, unsigned worker)
{
    const attending *self = context;
    const wm_heads *heads = &self->heads;
    const wm_kernels *kernels = &self->pass->network->kernels;
    wm_sequence sequence = self->pass->batch->sequences.items[task / heads->count];
    size_t head = task % heads->count;
    wm_lanes *scores = self->scratch + worker * self->worker_size;
    float *keys = (float *)(scores + WM_PANEL_GROUP * self->longest);
    float *values = keys + self->longest * self->key_dim;
    gather(self, sequence, head / (heads->count / heads->kv_count), keys, values);

    for (size_t query = 0; query < sequence.length; query += WM_PANEL_GROUP * WM_PANEL) {
        size_t panel = sequence.first_panel + query / WM_PANEL;
        size_t panels =
            (size_t)wm_min(WM_PANEL_GROUP, wm_divide_up(sequence.length - query, WM_PANEL));
        span seen = {visible_keys(self, query, sequence.length).first,
                     visible_keys(self, query + panels * WM_PANEL - 1, sequence.length).end};
        size_t count = seen.end - seen.first;
        kernels->matmul(&(wm_matmul){keys + seen.first * self->key_dim, self->key_dim, count,
                                     self->key_dim,
                                     wm_panel_of(heads->queries, panel) + head * self->key_dim,
                                     heads->queries.stride, scores, count, panels, false});
        for (size_t i = 0; i < panels; i++) {
            scale_and_mask(self, scores + i * count, seen, query + i * WM_PANEL, sequence.length);
            add_position_biases(self, scores + i * count, seen, query + i * WM_PANEL, head);
            softmax(scores + i * count, count, heads->sinks ? heads->sinks[head] : -INFINITY);
        }
        kernels->matmul(&(wm_matmul){values + seen.first, sequence.length, self->value_dim, count,
                                     scores, count,
                                     wm_panel_of(self->out, panel) + head * self->value_dim,
                                     self->out.stride, panels, false});
    }
}

wm_activations wm_softmax_attention(wm_pass *self, wm_heads heads)
{
    attending job = {.pass = self,
                     .heads = heads,
                     .key_dim = heads.keys.width / heads.kv_count,
                     .value_dim = heads.values.width / heads.kv_count};
    job.out = wm_new_activations(self, heads.queries.panels, heads.count * job.value_dim);
    for (size_t i = 0; i < self->batch->sequences.count; i++) {
        job.longest = (size_t)wm_max(job.longest, self->batch->sequences.items[i].length);
    }
    size_t depth = self->depth;
    job.worker_size = job.longest * (WM_PANEL_GROUP +
                                     (size_t)wm_divide_up(job.key_dim + job.value_dim, WM_PANEL));
    job.scratch =
        wm_scratch(self, (uint64_t)job.worker_size * self->network->threads, sizeof *job.scratch);
    wm_for_each(self, self->batch->sequences.count * heads.count, attend_head, &job);
    self->depth = depth;
    return job.out;
}
