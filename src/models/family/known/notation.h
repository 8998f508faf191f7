/* How rows are written. Each list macro adds the empty item at the end. */
#ifndef WM_FAMILY_KNOWN_NOTATION_H
#define WM_FAMILY_KNOWN_NOTATION_H

#include "family/hooks.h"

/* Rows leave out the members that they have no use for. */
#if defined(__GNUC__)
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"
#endif

#define JSON(...) #__VA_ARGS__

#define HPARAMS(...) (&(const wm_hparams){__VA_ARGS__})
#define TRAITS(...) ((const wm_trait *const[]){__VA_ARGS__, NULL})
#define PARTS(...) ((const wm_rule_group[]){__VA_ARGS__, {0}})
#define RULES(...) ((const wm_rule[]){__VA_ARGS__, {0}})
#define STEPS(...) ((const wm_step[]){__VA_ARGS__, {0}})
#define ALIASES(...) ((const wm_setting_aliases[]){__VA_ARGS__, {0}})
#define BINDINGS(...) ((const wm_binding[]){__VA_ARGS__, {0}})

#define FIELD(member)                                                                   \
    {_Generic(((wm_hparams *)NULL)->member, uint32_t: WM_HPARAM_COUNT,                  \
              double: WM_HPARAM_REAL, bool: WM_HPARAM_FLAG), offsetof(wm_hparams, member)}
/* In place of a field: the trait's `write` gives the key its value, or leaves it out. */
#define COMPUTED {WM_HPARAM_NONE}

/* Ends the note for something that older builds get wrong. */
#define NEEDS_NEWER ", which only a llama.cpp newer than b9222 follows"

#define FOREIGN (WM_RULE_VARIANT | WM_RULE_FOREIGN)
#define MLX (FOREIGN | WM_RULE_MLX)

#define SQUARE "hidden_size, hidden_size"
#define UP_SHAPE "intermediate_size, hidden_size"
#define DOWN_SHAPE "hidden_size, intermediate_size"

/* ---- Steps, as they run towards GGUF. sizes.h says how their sizes are written. ---- */

/* Swaps the last two axes of a weight, and leaves a bias alone. */
#define TRANSPOSE {WM_STEP_TRANSPOSE}

/* As in einops: ("(n 2 half_head_dim) ...", "(n half_head_dim 2) ...") takes axis 0 as three
 * factors, and swaps two. A single letter is a size that follows from the shape, "..." is any
 * number of axes, "1" is an axis to drop or to add, and all else is a number or a named size. No
 * name may stand twice on one side. */
#define REARRANGE(from, to) {WM_STEP_REARRANGE, 0, from, to}

/* The target is this slice of an axis. The inverse concatenates the targets of one source. */
#define TAKE(axis, start, count) {WM_STEP_TAKE, axis, start, count}
/* The source is this slice of the target, which several rules share. */
#define PUT(axis, start, count) {WM_STEP_PUT, axis, start, count}

/* Small integers as I32. The inverse leaves them so. */
#define AS_I32 {WM_STEP_NARROW}

/* Reverses the first axis. */
#define REVERSE {WM_STEP_REVERSE}

/* Appends copies of the first row, from so many rows to so many. */
#define PAD_ROWS(from, to) {WM_STEP_PAD, 0, from, to}

/* (weight + addend) * factor(hp), and bias * factor(hp). */
#define AFFINE(addend, factor) {WM_STEP_AFFINE, 0, NULL, NULL, addend, factor}
#define PLUS_ONE AFFINE(1, NULL)
#define NEGATIVE_EXP {WM_STEP_NEGATIVE_EXP}

/* transformers' RoPE pairs each value with the one half a head further on (NeoX style). For some
 * architectures llama.cpp pairs adjacent values. */
#define INTERLEAVE_HALVES REARRANGE("(n 2 half_head_dim) ...", "(n half_head_dim 2) ...")

#endif
