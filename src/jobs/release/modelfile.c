/* The Modelfile that Ollama imports. Ollama runs no Jinja, and where it does not know a GGUF's chat
 * template it sends the bare prompt. So the common formats are written out in Go's template form.
 */
#include "release/release.h"

/* A turn is the role and then its text, each with these around it. */
typedef struct chat_format {
    const char *marker; /* that only its templates have */
    const char *before_role;
    const char *after_role;
    const char *stop;
    const char *after_stop;
} chat_format;

static const chat_format formats[] = {
    {"<|im_sep|>", "<|im_start|>", "<|im_sep|>", "<|im_end|>", ""},
    {"<|im_start|>", "<|im_start|>", "\n", "<|im_end|>", "\n"},
    {"<|start_header_id|>", "<|start_header_id|>", "<|end_header_id|>\n\n", "<|eot_id|>", ""},
    {"<|header_start|>", "<|header_start|>", "<|header_end|>\n\n", "<|eot|>", ""},
    {"<|start_of_role|>", "<|start_of_role|>", "<|end_of_role|>", "<|end_of_text|>", "\n"},
    {"<|user|>", "<|", "|>\n", "<|end|>", "\n"},
};

static const chat_format *find_format(const char *jinja)
{
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        if (strstr(jinja, formats[i].marker) && strstr(jinja, formats[i].stop)) {
            return &formats[i];
        }
    }
    return NULL;
}

/* Moves past the text, in which Jinja's strings may spell a newline with a backslash. */
static bool skip_literal(const char **cursor, const char *literal)
{
    for (; *literal; literal++) {
        if (*literal == '\n' && wm_skip_prefix(cursor, "\\n")) {
            continue;
        }
        if (**cursor != *literal) {
            return false;
        }
        ++*cursor;
    }
    return true;
}

/* The system turn that the template has in full, for a chat that begins with none. Or empty. */
static wm_text find_system_prompt(const char *jinja, const chat_format *format)
{
    for (const char *at = jinja; (at = strstr(at, format->before_role));) {
        at += strlen(format->before_role);
        if (!skip_literal(&at, "system") || !skip_literal(&at, format->after_role)) {
            continue;
        }
        const char *end = strstr(at, format->stop);
        if (end && strcspn(at, "\"'{}\\") >= (size_t)(end - at)) {
            return (wm_text){at, (size_t)(end - at)};
        }
    }
    return (wm_text){"", 0};
}

static void add_template(const wm_release *self, const char *jinja, wm_builder *text)
{
    wm_report *report = self->conversion.report;
    const chat_format *format = find_format(jinja);
    if (!format) {
        wm_report_diagnose(report, WM_CODE_OLLAMA_TEMPLATE,
                           "the chat template is of no format that the Modelfile can give, so "
                           "Ollama guesses one; check it with 'ollama show --template'");
        return;
    }
    wm_builder_format(text,
                      "TEMPLATE \"\"\"{{ range .Messages }}%s{{ .Role }}%s{{ .Content }}%s%s"
                      "{{ end }}%sassistant%s\"\"\"\nPARAMETER stop \"%s\"\n",
                      format->before_role, format->after_role, format->stop, format->after_stop,
                      format->before_role, format->after_role, format->stop);
    wm_text system = find_system_prompt(jinja, format);
    if (system.size) {
        wm_builder_string(text, "SYSTEM \"\"\"");
        wm_builder_add(text, system.data, system.size);
        wm_builder_string(text, "\"\"\"\n");
    }
    if (strstr(jinja, "tools") || strstr(jinja, "think") || strstr(jinja, "date")) {
        wm_report_diagnose(report, WM_CODE_OLLAMA_TEMPLATE,
                           "the Modelfile has the chat template's turns, but not what that adds "
                           "for tools, thinking or the date");
    }
}

void wm_write_modelfile(const wm_release *self, wm_builder *text)
{
    const char *jinja = wm_value_string(wm_release_key(self, "tokenizer.chat_template"));
    const wm_output_files *files = &self->recommended->output->files;
    wm_builder_format(text, "FROM ./%s\n", self->recommended->file);
    if (self->projector) {
        wm_builder_format(text, "FROM ./%s\n", self->projector);
    }
    if (jinja) {
        add_template(self, jinja, text);
    }
    if (files->count > 1) {
        wm_report_diagnose(self->conversion.report, WM_CODE_READER_LIMIT,
                           "Ollama imports no model in shards, as %s is; 'weightmap convert' joins "
                           "them",
                           self->recommended->file);
    }
}
