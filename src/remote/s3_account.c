/* The environment comes first, then the profile's [section] of "name = value" lines in the
 * credentials file, and then in the config file. */
#include "remote/s3_account.h"

typedef struct profile {
    wm_arena *arena;
    const char *files[2];
    const char *sections[2];
} profile;

static wm_text trimmed(const char *start, size_t size)
{
    while (size && strchr(" \t\r", start[size - 1])) {
        size--;
    }
    size_t lead = strspn(start, " \t");
    return lead < size ? (wm_text){start + lead, size - lead} : (wm_text){"", 0};
}

static const char *from_file(wm_arena *arena, const char *text, const char *section,
                             const char *name)
{
    bool inside = false;
    for (size_t size = 0; *text; text += size + (text[size] != '\0')) {
        size = strcspn(text, "\n");
        size_t key_size = strcspn(text, "=\n");
        wm_text key = trimmed(text, key_size);
        if (wm_text_starts(key, "[")) {
            inside = wm_text_is(key, section);
        } else if (inside && key_size < size && wm_text_is(key, name)) {
            wm_text value = trimmed(text + key_size + 1, size - key_size - 1);
            return value.size ? wm_arena_copy(arena, value.data, value.size) : NULL;
        }
    }
    return NULL;
}

static const char *from_profile(const profile *self, const char *name)
{
    const char *value = from_file(self->arena, self->files[0], self->sections[0], name);
    return value ? value : from_file(self->arena, self->files[1], self->sections[1], name);
}

static const char *either(const char *first, const char *second)
{
    return first ? first : second;
}

/* A line's end, as a file of secrets leaves one, would break a header or a signature. */
static wm_status keep_first_word(const wm_approach *approach, const char **credential)
{
    if (*credential) {
        const char *word = *credential + strspn(*credential, " \t\r\n");
        *credential = wm_arena_copy(approach->arena, word, strcspn(word, " \t\r\n"));
        TRY_ALLOC(*credential, approach->error);
    }
    return WM_STATUS_OK;
}

wm_status wm_find_s3_account(const wm_approach *approach, wm_s3_account *account)
{
    wm_arena *arena = approach->arena;
    const char *name = either(wm_os_environment(arena, "AWS_PROFILE"), "default");
    bool is_default = strcmp(name, "default") == 0;
    profile self = {arena,
                    {"", ""},
                    {wm_arena_format(arena, "[%s]", name),
                     wm_arena_format(arena, "[%s%s]", is_default ? "" : "profile ", name)}};
    TRY_ALLOC(self.sections[0] && self.sections[1], approach->error);
    TRY(wm_read_settings_file(arena,
                              either(wm_os_environment(arena, "AWS_SHARED_CREDENTIALS_FILE"),
                                     wm_home_path(arena, ".aws/credentials")),
                              &self.files[0], approach->error));
    TRY(wm_read_settings_file(
        arena,
        either(wm_os_environment(arena, "AWS_CONFIG_FILE"), wm_home_path(arena, ".aws/config")),
        &self.files[1], approach->error));
    if (!is_default && !strstr(self.files[0], self.sections[0]) &&
        !strstr(self.files[1], self.sections[1])) {
        return FAIL(
            approach->error, WM_ERR_ARGUMENT,
            "AWS_PROFILE names '%s', which is in neither the credentials file nor the config file",
            name);
    }

    *account = (wm_s3_account){
        .region = either(
            wm_os_environment(arena, "AWS_REGION"),
            either(wm_os_environment(arena, "AWS_DEFAULT_REGION"), from_profile(&self, "region"))),
        .endpoint = either(wm_os_environment(arena, "AWS_ENDPOINT_URL_S3"),
                           either(wm_os_environment(arena, "AWS_ENDPOINT_URL"),
                                  from_profile(&self, "endpoint_url"))),
    };
    if (approach->options->flags & WM_OPEN_ANONYMOUS) {
        return WM_STATUS_OK;
    }
    /* The three go together, so they all come from one place. */
    const char *key = wm_os_environment(arena, "AWS_ACCESS_KEY_ID");
    account->key = either(key, from_profile(&self, "aws_access_key_id"));
    account->secret = key ? wm_os_environment(arena, "AWS_SECRET_ACCESS_KEY")
                          : from_profile(&self, "aws_secret_access_key");
    account->session = key ? wm_os_environment(arena, "AWS_SESSION_TOKEN")
                           : from_profile(&self, "aws_session_token");
    if (account->key && !account->secret) {
        return FAIL(approach->error, WM_ERR_ARGUMENT,
                    "an AWS access key is set without its secret. Set AWS_SECRET_ACCESS_KEY too.");
    }
    TRY(keep_first_word(approach, &account->key));
    TRY(keep_first_word(approach, &account->secret));
    return keep_first_word(approach, &account->session);
}
