#include "subject.h"

#include <errno.h>
#include <grp.h>
#include <inttypes.h>
#include <pwd.h>
#include <string.h>
#include <strings.h>

#include "proto/files/textfile.h"
#include "proto/values/units.h"

#define MAX_ID (UINT32_MAX - 1) /* the last one means "no id" to the kernel */

struct account {
    const char *name; /* until the next look-up; NULL if there is no such account */
    uint32_t id;
};

/* By `name`, or by `id` if that is NULL. */
static struct account look_up_account(PB(Scope) scope, const char *name, uint32_t id)
{
    errno = 0;
    if (scope == PB_ENUM(SCOPE, GROUP)) {
        const struct group *group = name ? getgrnam(name) : getgrgid(id);
        return group ? (struct account){group->gr_name, group->gr_gid} : (struct account){0};
    }
    const struct passwd *user = name ? getpwnam(name) : getpwuid(id);
    return user ? (struct account){user->pw_name, user->pw_uid} : (struct account){0};
}

/* NSS modules differ in what they leave in errno when there is simply no such name. */
static bool is_look_up_error(void)
{
    return errno != 0 && errno != ENOENT && errno != ESRCH && errno != EBADF && errno != EPERM;
}

static const char *scope_name(PB(Scope) scope)
{
    if (scope == PB_ENUM(SCOPE, DEFAULT))
        return "default";
    return scope == PB_ENUM(SCOPE, GROUP) ? "group" : "user";
}

PB(Subject) default_subject(void)
{
    PB(Subject) subject = PB_INIT(SUBJECT);
    subject.scope = PB_ENUM(SCOPE, DEFAULT);
    return subject;
}

static bool fail_unknown_name(PB(Scope) scope, const char *name, struct problem *problem)
{
    bool is_user = scope == PB_ENUM(SCOPE, USER);
    if (is_user && look_up_account(PB_ENUM(SCOPE, GROUP), name, 0).name)
        return problem_set(problem, "unknown user %s: for the group of that name, write @%s",
                           quoted(name).text, escaped(name).text);
    if (is_user && strcasecmp(name, "default") == 0)
        return problem_set(
            problem, "unknown user %s: the default policy is --default, or [default] in a file",
            quoted(name).text);
    return problem_set(problem, "unknown %s %s: check the name with 'getent %s'", scope_name(scope),
                       quoted(name).text, is_user ? "passwd" : "group");
}

bool resolve_subject(PB(Scope) scope, const char *name, PB(Subject) *subject,
                     struct problem *problem)
{
    *subject = default_subject();
    subject->scope = scope;

    /* A name wins over an id, as in chown: some sites' names are numbers. */
    struct account account = *name == '+' ? (struct account){0} : look_up_account(scope, name, 0);
    if (account.name) {
        subject->id = account.id;
        return true;
    }
    if (*name != '+' && is_look_up_error())
        return problem_set(problem, "cannot look up the %s %s: %s", scope_name(scope),
                           quoted(name).text, strerror(errno));

    int64_t id;
    if (!parse_integer(name, 0, MAX_ID, &id, problem))
        return *name == '+' ? false : fail_unknown_name(scope, name, problem);
    subject->id = (uint32_t)id;
    return *name == '+' || look_up_account(scope, NULL, subject->id).name ||
           problem_set(problem, "no %s has the id %" PRId64 ": to use it anyway, write +%" PRId64,
                       scope_name(scope), id, id);
}

bool parse_subject(const char *text, PB(Subject) *subject, struct problem *problem)
{
    return *text == '@' ? resolve_subject(PB_ENUM(SCOPE, GROUP), text + 1, subject, problem)
                        : resolve_subject(PB_ENUM(SCOPE, USER), text, subject, problem);
}

/* Whether the name reads back unchanged from a header. It may have a '\' or inner blanks. */
static bool is_valid_in_header(const char *name)
{
    struct shown_text plain;
    size_t length = strlen(name);
    if (length == 0 || length > MAX_NAME_BYTES || strchr("+@' ", *name) ||
        name[length - 1] == ' ' || strpbrk(name, "[]#;=:\""))
        return false;
    memcpy(plain.text, name, length + 1);
    textfile_normalize_spaces(plain.text);
    return strcmp(plain.text, name) == 0 && !strstr(escaped(name).text, "\\x");
}

/* A name, or else +ID, that resolve_subject() maps back to this subject, also from a file. */
static struct shown_text subject_name(const PB(Subject) *subject)
{
    struct shown_text name;
    struct account account = look_up_account(subject->scope, NULL, subject->id);
    if (account.name && is_valid_in_header(account.name)) {
        snprintf(name.text, sizeof(name.text), "%s", account.name);
        account = look_up_account(subject->scope, name.text, 0);
        if (account.name && account.id == subject->id)
            return name;
    }
    snprintf(name.text, sizeof(name.text), "+%" PRIu32, subject->id);
    return name;
}

struct shown_text describe_subject(const PB(Subject) *subject)
{
    struct shown_text description = {"default"};
    if (subject->scope != PB_ENUM(SCOPE, DEFAULT))
        snprintf(description.text, sizeof(description.text), "%s %s", scope_name(subject->scope),
                 subject_name(subject).text);
    return description;
}

json_t *subject_json(const PB(Subject) *subject)
{
    bool has_id = subject && subject->scope != PB_ENUM(SCOPE, DEFAULT);
    const char *name = has_id ? look_up_account(subject->scope, NULL, subject->id).name : NULL;
    const struct json_member members[] = {
        {"scope", json_string(subject ? scope_name(subject->scope) : "built_in")},
        {"name", name ? text_json(name) : json_null()},
        {"id", has_id ? json_integer(subject->id) : json_null()},
        {0},
    };
    return object_json(members);
}
