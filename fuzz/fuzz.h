/* What the fuzz targets share. */
#ifndef FUZZ_FUZZ_H
#define FUZZ_FUZZ_H

#include "io/store.h"

enum {
    MOST_FILES = 12
};

typedef struct memory_file {
    const char *name;
    wm_text content;
} memory_file;

/* A folder in memory, whose path is "". */
typedef struct memory_store {
    wm_store store;
    memory_file files[MOST_FILES];
    size_t count;
} memory_store;

void memory_store_init(memory_store *self);

/* Opens, lists and reads a model, and runs every job on it that writes no file. Errors are
 * expected; it aborts if two ways of reading disagree. */
void exercise(const memory_store *folder, const char *path, uint32_t flags);
/* Parses llama-imatrix's plain format for the folder's model, and aborts if an entry that it
 * accepts cannot be read. */
void read_plain_imatrix(const memory_store *folder, wm_text content);
/* Parses the sources of Kerchunk references, and opens none of them. Aborts if a range that it
 * accepts is outside its file. */
void read_references(wm_text content);
/* Parses an INI file, and aborts unless a section's last value can be found again. */
void read_ini(wm_text content);
/* Fits the folder's adapter to the base at that path. */
void fit_adapter(const memory_store *folder, const char *base);
/* Takes a base's names, a zero byte, and an adapter's. */
void merge_into_denoiser(wm_text names);
/* Encodes the text with the tokenizer of the folder's model, and aborts if doing so twice gives
 * other ids. */
void encode_text(const memory_store *folder, wm_text text);
/* Splits the text by every known pattern, and aborts if a word is empty or cuts a character. */
void split_text(wm_text text);
/* Parses JSON, and aborts unless what is written of it parses to the same. */
void round_trip_json(wm_text text);

#endif
