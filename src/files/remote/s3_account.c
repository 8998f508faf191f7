/* As in botocore: the environment comes first, then the profile's section of the credentials file,
 * and then that of the config file. */
#include "remote/s3_account.h"

#include "syntax/ini.h"

enum {
    CREDENTIALS,
    CONFIG,
    FILE_COUNT
};

typedef struct profile {
    wm_arena *arena;
    const char *name;
    wm_ini files[FILE_COUNT];
    const wm_ini_section *sections[FILE_COUNT]; /* either may be NULL */
    wm_error *error;
} profile;

static const char *either(const char *first, const char *second)
{
    return first ? first : second;
}

/* Whether a section is [KIND NAME], where the name may be in quotes. */
static bool is_section_of(const char *section, const char *kind, const char *name)
{
    if (!wm_skip_prefix(&section, kind) || !strspn(section, " \t")) {
        return false;
    }
    section += strspn(section, " \t");
    const char *end = *section == '"' ? "\"" : *section == '\'' ? "'" : " \t";
    section += *end != ' ';
    wm_text given = {section, strcspn(section, end)};
    const char *rest = section + given.size + (section[given.size] != '\0');
    return wm_text_is(given, name) && !rest[strspn(rest, " \t")];
}

static const wm_ini_section *find_in_config(const profile *self, const char *kind, const char *name)
{
    const wm_ini *config = &self->files[CONFIG];
    bool is_default = strcmp(kind, "profile") == 0 && strcmp(name, "default") == 0;
    for (size_t i = config->count; i-- > 0;) {
        const char *section = config->items[i].name;
        if (is_section_of(section, kind, name) || (is_default && strcmp(section, name) == 0)) {
            return &config->items[i];
        }
    }
    return NULL;
}

static wm_status read_file(profile *self, size_t file, const char *variable, const char *usual)
{
    const char *path = either(wm_os_environment(self->arena, variable), usual);
    const char *text;
    TRY(wm_read_settings_file(self->arena, wm_expand_path(self->arena, path), &text, self->error));
    return wm_ini_read(wm_text_of(text), self->arena, &self->files[file], self->error);
}

static wm_status read_profile(profile *self)
{
    const char *variable = wm_os_environment(self->arena, "AWS_DEFAULT_PROFILE")
                               ? "AWS_DEFAULT_PROFILE"
                               : "AWS_PROFILE";
    self->name = either(wm_os_environment(self->arena, variable), "default");
    TRY(read_file(self, CREDENTIALS, "AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials"));
    TRY(read_file(self, CONFIG, "AWS_CONFIG_FILE", "~/.aws/config"));
    self->sections[CREDENTIALS] = wm_ini_section_named(&self->files[CREDENTIALS], self->name);
    self->sections[CONFIG] = find_in_config(self, "profile", self->name);
    if (self->sections[CREDENTIALS] || self->sections[CONFIG] ||
        strcmp(self->name, "default") == 0) {
        return WM_STATUS_OK;
    }
    return FAIL(self->error, WM_ERR_ARGUMENT,
                "%s names '%s', which is in neither the credentials file nor the config file",
                variable, self->name);
}

/* Every section has the keys of [DEFAULT] too. */
static const char *from_file(const profile *self, size_t file, const char *parent, const char *key)
{
    if (!self->sections[file]) {
        return NULL;
    }
    return either(wm_ini_value(self->sections[file], parent, key),
                  wm_ini_value(wm_ini_section_named(&self->files[file], "DEFAULT"), parent, key));
}

static const char *from_profile(const profile *self, const char *parent, const char *key)
{
    return either(from_file(self, CREDENTIALS, parent, key), from_file(self, CONFIG, parent, key));
}

static const char *setting(const profile *self, const char *variable, const char *key)
{
    return either(wm_os_environment(self->arena, variable), from_profile(self, NULL, key));
}

static bool is_true(const char *value)
{
    return value && wm_equal_ignoring_case(value, "true");
}

static wm_status find_endpoint(const profile *self, const char **endpoint)
{
    *endpoint = NULL;
    if (is_true(setting(self, "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS",
                        "ignore_configured_endpoint_urls"))) {
        return WM_STATUS_OK;
    }
    *endpoint = either(wm_os_environment(self->arena, "AWS_ENDPOINT_URL_S3"),
                       wm_os_environment(self->arena, "AWS_ENDPOINT_URL"));
    const char *services = from_profile(self, NULL, "services");
    if (!*endpoint && services) {
        const wm_ini_section *section = find_in_config(self, "services", services);
        if (!section) {
            return FAIL(self->error, WM_ERR_ARGUMENT,
                        "the AWS profile '%s' names the section [services %s], which is not in the "
                        "config file. Add it, or set AWS_ENDPOINT_URL.",
                        self->name, services);
        }
        *endpoint = wm_ini_value(section, "s3", "endpoint_url");
    }
    *endpoint = either(*endpoint, from_profile(self, NULL, "endpoint_url"));
    return WM_STATUS_OK;
}

/* A trailing newline, as a secrets file leaves, would break a header or a signature. */
static wm_status keep_first_word(const profile *self, const char **credential)
{
    if (*credential) {
        const char *word = *credential + strspn(*credential, " \t\r\n");
        *credential = wm_arena_copy(self->arena, word, strcspn(word, " \t\r\n"));
        TRY_ALLOC(*credential, self->error);
    }
    return WM_STATUS_OK;
}

/* Of the sources that need a program or another service, the first that botocore would take. */
static const char *find_unused_source(const profile *self)
{
    static const char *const before_keys[] = {"role_arn", "sso_session", "sso_start_url"};
    static const char *const after_keys[] = {"login_session", "credential_process"};
    for (size_t i = 0; i < COUNT_OF(before_keys); i++) {
        if (from_profile(self, NULL, before_keys[i])) {
            return before_keys[i];
        }
    }
    bool has_keys = from_file(self, CREDENTIALS, NULL, "aws_access_key_id") != NULL;
    for (size_t i = 0; !has_keys && i < COUNT_OF(after_keys); i++) {
        if (from_profile(self, NULL, after_keys[i])) {
            return after_keys[i];
        }
    }
    return NULL;
}

/* The key, the secret and the token go together, so they all come from one place. */
static wm_status find_credentials(const profile *self, wm_s3_account *account)
{
    wm_arena *arena = self->arena;
    account->key = wm_os_environment(arena, "AWS_ACCESS_KEY_ID");
    if (account->key) {
        account->secret = wm_os_environment(arena, "AWS_SECRET_ACCESS_KEY");
        account->session = either(wm_os_environment(arena, "AWS_SECURITY_TOKEN"),
                                  wm_os_environment(arena, "AWS_SESSION_TOKEN"));
    } else {
        account->unused_source = find_unused_source(self);
    }
    for (size_t file = 0; !account->key && file < FILE_COUNT; file++) {
        account->key = from_file(self, file, NULL, "aws_access_key_id");
        account->secret = from_file(self, file, NULL, "aws_secret_access_key");
        account->session = either(from_file(self, file, NULL, "aws_security_token"),
                                  from_file(self, file, NULL, "aws_session_token"));
    }
    if (account->key && !account->secret) {
        return FAIL(self->error, WM_ERR_ARGUMENT,
                    "an AWS access key is set without its secret. Set AWS_SECRET_ACCESS_KEY too, "
                    "or aws_secret_access_key beside the key in its file.");
    }
    TRY(keep_first_word(self, &account->key));
    TRY(keep_first_word(self, &account->secret));
    return keep_first_word(self, &account->session);
}

wm_status wm_find_s3_account(const wm_locator *locator, wm_s3_account *account)
{
    profile self = {.arena = locator->arena, .error = locator->error};
    TRY(read_profile(&self));
    *account = (wm_s3_account){
        .region = either(wm_os_environment(self.arena, "AWS_REGION"),
                         setting(&self, "AWS_DEFAULT_REGION", "region")),
        .addressing_style = from_profile(&self, "s3", "addressing_style"),
        .uses_fips = is_true(setting(&self, "AWS_USE_FIPS_ENDPOINT", "use_fips_endpoint")),
        .uses_dual_stack =
            is_true(either(from_profile(&self, "s3", "use_dualstack_endpoint"),
                           setting(&self, "AWS_USE_DUALSTACK_ENDPOINT", "use_dualstack_endpoint"))),
    };
    TRY(find_endpoint(&self, &account->endpoint));
    if (locator->options->flags & WM_OPEN_ANONYMOUS) {
        return WM_STATUS_OK;
    }
    return find_credentials(&self, account);
}
