/* Tensors that PyTorch makes of several parts. The parts are listed under the whole one's name.
 * The numbers among them are tensors too, so that a hash or a comparison covers them.
 *
 *     quantised  (storage, offset, shape, strides, (scheme, scale, zero point[, axis]), ...)
 *     sparse     (layout, (indices, values, size, ...)), or with two tensors of indices
 *     subclass   (class, dtype, size, ...), such as a DTensor
 */
#include "format/torch_walk.h"

/* torch.Size is a call with the dimensions for its argument. */
static wm_pickle *without_size_class(wm_pickle *value)
{
    wm_pickle *dimensions = wm_pickle_item(wm_pickle_arguments(value, "torch.Size"), 0);
    return dimensions ? dimensions : value;
}

static wm_status add_part(wm_walker *self, const char *name, wm_pickle *value, bool is_metadata_too)
{
    size_t before = self->path.count;
    /* A pickle that is just this tensor has no path yet. */
    if (!before) {
        TRY(wm_walker_enter(self, self->torch->lone_name));
    }
    TRY(wm_walker_enter(self, wm_text_of(name)));
    TRY(wm_walk_as_tensor(self, without_size_class(value)));
    if (is_metadata_too && (value->kind == WM_PICKLE_INT || value->kind == WM_PICKLE_FLOAT)) {
        bool kept_scalars = self->keep_scalars;
        self->keep_scalars = true;
        TRY(wm_walker_visit(self, value));
        self->keep_scalars = kept_scalars;
    }
    self->path.count = before;
    return WM_STATUS_OK;
}

wm_status wm_walk_quantised(wm_walker *self, const wm_pickle *arguments)
{
    static const char *const parts[] = {"q_scale", "q_zero_point", "q_axis"};
    const wm_pickle *scheme = wm_pickle_item(arguments, 4);
    TRY(wm_walker_add_tensor(self, arguments, NULL, NULL));
    for (size_t i = 0; i < COUNT_OF(parts) && wm_pickle_item(scheme, 1 + i); i++) {
        TRY(add_part(self, parts[i], wm_pickle_item(scheme, 1 + i), true));
    }
    return wm_walker_add_name(self, &self->torch->quantised);
}

wm_status wm_walk_sparse(wm_walker *self, const wm_pickle *arguments)
{
    static const struct {
        const char *layout;
        const char *parts[4];
    } layouts[] = {
        {"torch.sparse_coo", {"indices", "values", "size"}},
        {"torch.sparse_[bc]sr", {"crow_indices", "col_indices", "values", "size"}},
        {"torch.sparse_[bc]sc", {"ccol_indices", "row_indices", "values", "size"}},
    };
    const wm_pickle *call =
        wm_pickle_arguments(wm_pickle_item(arguments, 0), "torch.serialization._get_layout");
    const char *layout = wm_pickle_text(wm_pickle_item(call, 0), WM_PICKLE_STRING);
    wm_pickle *data = wm_pickle_item(arguments, 1);
    TRY(wm_walker_add_name(self, &self->torch->sparse));
    for (size_t i = 0; layout && i < COUNT_OF(layouts); i++) {
        if (!wm_glob_matches(layouts[i].layout, layout)) {
            continue;
        }
        const char *const *parts = layouts[i].parts;
        for (size_t j = 0; j < COUNT_OF(layouts[i].parts) && parts[j] && wm_pickle_item(data, j);
             j++) {
            TRY(add_part(self, parts[j], wm_pickle_item(data, j), false));
        }
        return WM_STATUS_OK;
    }
    return wm_walker_visit(self, data);
}

wm_status wm_walk_wrapper_subclass(wm_walker *self, const wm_pickle *arguments)
{
    wm_torch *torch = self->torch;
    const char *class = wm_pickle_text(wm_pickle_item(arguments, 0), WM_PICKLE_GLOBAL);
    int64_t shape[WM_RANK_MAX];
    size_t rank;
    if (!class ||
        !wm_pickle_shape(without_size_class(wm_pickle_item(arguments, 2)), shape, &rank)) {
        return wm_walker_leave_out(self);
    }
    const char *description =
        wm_arena_format(torch->catalog->arena, "%.*s (%.60s %s)", TEXT_ARGS(wm_walker_name(self)),
                        strrchr(class, '.') + 1, wm_format_shape(shape, rank).text);
    wm_strings *list =
        wm_starts_with(class, "torch.distributed.") ? &torch->distributed : &torch->subclassed;
    TRY_ALLOC(description && VECTOR_PUSH(torch->catalog->arena, list, description), torch->error);
    return wm_walker_charge(self, strlen(description));
}
