/* Every diagnostic: its constant, its code, its level and its flags. docs/diagnostics.md says what
 * each means. A released code keeps its spelling. */

/* The files of a model */
CODE(STRAY_BYTES, "stray-bytes", WARNING, IS_FAULT)
CODE(DUPLICATE_ENTRY, "duplicate-entry", WARNING, IS_FAULT)
CODE(MALFORMED_HEADER, "malformed-header", WARNING, IS_FAULT)
CODE(UNKNOWN_DTYPE, "unknown-dtype", WARNING, IS_FAULT)
CODE(STALE_INDEX, "stale-index", WARNING, IS_FAULT)
CODE(INCOMPLETE, "incomplete", WARNING, IS_FAULT)
CODE(MAYBE_INCOMPLETE, "maybe-incomplete", WARNING, IS_FAULT)
CODE(NO_VALUES, "no-values", WARNING, IS_FAULT | STOPS_OUTPUT)
CODE(SHARE, "share", WARNING, STOPS_OUTPUT)
CODE(OTHER_WEIGHTS, "other-weights", WARNING, 0)
CODE(SAME_WEIGHTS, "same-weights", NOTE, 0)
CODE(ADAPTER_BESIDE_WEIGHTS, "adapter-beside-weights", ERROR, MAY_ALLOW)
CODE(OPTIMIZER_STATE, "optimizer-state", NOTE, 0)
CODE(UNUSED_STORAGE, "unused-storage", NOTE, 0)
CODE(NOT_LISTED, "not-listed", WARNING, 0)
CODE(NOT_DECODED, "not-decoded", WARNING, 0)
CODE(DIFFERING_BUFFERS, "differing-buffers", WARNING, IS_FAULT)
CODE(MIXED_STEPS, "mixed-steps", ERROR, MAY_ALLOW)
CODE(UNKNOWN_RANKS, "unknown-ranks", ERROR, MAY_ALLOW)
CODE(NEWER_CHECKPOINT, "newer-checkpoint", ERROR, MAY_ALLOW)
CODE(OUTSIDE_LINK, "outside-link", ERROR, MAY_ALLOW)
CODE(TEXT_ENCODING, "text-encoding", ERROR, 0)

/* Servers */
CODE(UNVERIFIED_SERVER, "unverified-server", WARNING, 0)
CODE(CREDENTIALS, "credentials", WARNING, 0)
CODE(CACHED_COMMIT, "cached-commit", WARNING, 0)

/* Quantised weights */
CODE(QUANTISATION_MISMATCH, "quantisation-mismatch", WARNING, IS_FAULT)
CODE(UNUSED_TENSOR, "unused-tensor", WARNING, 0)
CODE(MLX_LAYOUT, "mlx-layout", WARNING, 0)
CODE(FOREIGN_LAYOUT, "foreign-layout", ERROR, MAY_ALLOW)
CODE(UNSUPPORTED_QUANTISATION, "unsupported-quantisation", ERROR, 0)

/* Adapters */
CODE(ADAPTER_VARIANT, "adapter-variant", ERROR, 0)
CODE(UNKNOWN_ADAPTER_SETTING, "unknown-adapter-setting", ERROR, MAY_ALLOW)
CODE(ADAPTER_INCOMPLETE, "adapter-incomplete", ERROR, MAY_ALLOW)
CODE(WRONG_BASE, "wrong-base", ERROR, MAY_ALLOW)
CODE(ADAPTER_LOST, "adapter-lost", ERROR, MAY_ALLOW)
CODE(MISSING_TOKENS, "missing-tokens", ERROR, MAY_ALLOW)
CODE(UNTIED_HEAD, "untied-head", NOTE, 0)
CODE(MERGED_TYPE, "merged-type", NOTE, 0)
CODE(PARTLY_SCALED, "partly-scaled", WARNING, 0)

/* Settings and tensors */
CODE(ASSUMED_SETTING, "assumed-setting", WARNING, 0)
CODE(UNKNOWN_SETTING, "unknown-setting", WARNING, 0)
CODE(CONFLICTING_SETTINGS, "conflicting-settings", WARNING, 0)
CODE(BAD_SETTING, "bad-setting", WARNING, 0)
CODE(CUSTOM_CODE, "custom-code", WARNING, 0)
CODE(UNSUPPORTED_SETTING, "unsupported-setting", ERROR, 0)
CODE(MISSING_KEY, "missing-key", ERROR, MAY_ALLOW)
CODE(UNMAPPED_TENSOR, "unmapped-tensor", ERROR, 0)
CODE(LEFT_OUT, "left-out", NOTE, 0)
CODE(MISSING_HEAD, "missing-head", ERROR, MAY_ALLOW)
CODE(EMBEDDINGS_ONLY, "embeddings-only", NOTE, 0)

/* Where a runtime departs from transformers */
CODE(OTHER_ANSWERS, "other-answers", ERROR, MAY_ALLOW)
CODE(WILL_NOT_LOAD, "will-not-load", ERROR, MAY_ALLOW)
CODE(SLIGHT_DIFFERENCE, "slight-difference", WARNING, 0)
CODE(CONTEXT_LIMITED, "context-limited", NOTE, 0)
CODE(LONG_CONTEXT, "long-context", WARNING, 0)
CODE(NEWER_RUNTIME, "newer-runtime", NOTE, 0)
CODE(IMAGE_PROCESSING, "image-processing", WARNING, 0)
CODE(PROMPT_NEEDED, "prompt-needed", WARNING, 0)

/* Tokenizers */
CODE(TOKENIZER_DIFFERS, "tokenizer-differs", WARNING, 0)
CODE(TOKENIZER_CORNER, "tokenizer-corner", NOTE, 0)
CODE(TOKENIZER_CONFLICT, "tokenizer-conflict", WARNING, 0)
CODE(OTHER_TOKENS, "other-tokens", ERROR, MAY_ALLOW)
CODE(WRONG_TOKENIZER, "wrong-tokenizer", ERROR, MAY_ALLOW)
CODE(NO_TOKENIZER, "no-tokenizer", WARNING, 0)
CODE(STOP_TOKENS, "stop-tokens", WARNING, 0)

/* Types */
CODE(REQUANTISED, "requantised", WARNING, 0)
CODE(REPACKED, "repacked", NOTE, 0)
CODE(TYPE_CHANGED, "type-changed", WARNING, 0)
CODE(FORCED_TYPE, "forced-type", NOTE, 0)
CODE(UNSCALED_FP8, "unscaled-fp8", ERROR, MAY_ALLOW)
CODE(IMPORTANCE_MISSING, "importance-missing", WARNING, 0)
CODE(IMPORTANCE_MISMATCH, "importance-mismatch", ERROR, MAY_ALLOW)

/* Outputs */
CODE(IDLE_OPTION, "idle-option", WARNING, 0)
CODE(OUTPUT_IS_FOLDER, "output-is-folder", NOTE, 0)
CODE(CONTAINER_ONLY, "container-only", NOTE, 0)
CODE(FOREIGN_NAMES, "foreign-names", WARNING, 0)
CODE(NAMES_MISMATCH, "names-mismatch", ERROR, MAY_ALLOW)
CODE(PARTIAL_OUTPUT, "partial-output", WARNING, 0)
CODE(METADATA_LEFT_OUT, "metadata-left-out", WARNING, 0)
CODE(BAD_CARD, "bad-card", WARNING, 0)
CODE(FILE_NOT_COPIED, "file-not-copied", WARNING, 0)
CODE(FILES_STAY, "files-stay", WARNING, 0)
CODE(READER_LIMIT, "reader-limit", WARNING, 0)
CODE(NEEDS_FORCE, "needs-force", WARNING, 0)

/* Plans, checks and references */
CODE(UNKNOWN_CACHE, "unknown-cache", WARNING, 0)
CODE(PLAN_DIFFERS, "plan-differs", WARNING, 0)
CODE(UNEVEN_PLAN, "uneven-plan", NOTE, 0)
CODE(NOT_WRITTEN, "not-written", WARNING, 0)
CODE(NOT_CHECKED, "not-checked", WARNING, 0)
CODE(MATCHED_BY_NAME, "matched-by-name", WARNING, 0)
CODE(LARGE_CHUNKS, "large-chunks", WARNING, 0)
CODE(IRREGULAR_STACK, "irregular-stack", WARNING, 0)
