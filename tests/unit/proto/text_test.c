#include "proto/values/text.h"

#include "proto/values/spelling.h"
#include "tests/unit/unit.h"

TEST(plain_text_in_any_script_is_shown_as_it_is)
{
    assert_string_equal(escaped("lr=0.1 \"Zo\u00eb\" \u5b9f\u9a13 \U0001f600").text,
                        "lr=0.1 \"Zo\u00eb\" \u5b9f\u9a13 \U0001f600");
    assert_string_equal(quoted("a \"b\"").text, "\"a \\\"b\\\"\"");
}

TEST(nothing_that_steers_a_terminal_gets_through)
{
    assert_string_equal(escaped("a\nb\033[2J\x7f").text, "a\\x0ab\\x1b[2J\\x7f");
    assert_string_equal(escaped("\xc2\x9b").text, "\\xc2\\x9b");
    assert_string_equal(escaped("\xe2\x80\xae\xe2\x80\xac").text, "\\xe2\\x80\\xae\\xe2\\x80\\xac");
    assert_string_equal(escaped("\xe2\x80\x8f\xd8\x9c").text, "\\xe2\\x80\\x8f\\xd8\\x9c");
    assert_string_equal(escaped("caf\xe9").text, "caf\\xe9");
}

TEST(an_escape_cannot_be_forged)
{
    assert_string_equal(escaped("\\x0a").text, "\\\\x0a");
}

TEST(the_longest_name_fits_whole_and_longer_text_is_cut)
{
    char text[1024] = "";
    memset(text, '\n', MAX_NAME_BYTES);
    assert_int_equal(strlen(quoted(text).text), 4 * MAX_NAME_BYTES + 2);

    for (size_t i = 0; i + 3 < sizeof(text); i += 3)
        memcpy(text + i, "\u5b9f", 4);
    struct shown_text cut = quoted(text);
    assert_contains(cut.text, "\u5b9f...\"");
    assert_true(is_utf8(cut.text));
}

TEST(only_well_formed_utf8_is_text)
{
    assert_true(is_utf8(""));
    assert_true(is_utf8("\xed\x9f\xbf\xf4\x8f\xbf\xbf"));

    static const char *const malformed[] = {
        "\x80",         "\xc3",         "\xe2\x82",         "\xc0\xaf",
        "\xe0\x80\xaf", "\xed\xa0\x80", "\xf4\x90\x80\x80", "\xff"};
    for (size_t i = 0; i < sizeof(malformed) / sizeof(*malformed); i++)
        assert_false(is_utf8(malformed[i]));
}

TEST(text_that_is_too_long_or_malformed_is_refused_with_the_fix)
{
    struct problem problem;
    assert_true(check_text("abcd", 4, "the name", &problem));
    assert_false(check_text("abcde", 4, "the name", &problem));
    assert_string_equal(problem.text, "the name is 5 bytes long: shorten it to 4");
    assert_false(check_text("\xe9", 4, "the name", &problem));
    assert_string_equal(problem.text, "the name \"\\xe9\" is not valid text: write it in UTF-8");
}

TEST(a_uuid_is_spelt_as_nvidia_smi_does)
{
    assert_string_equal(
        format_uuid("\x00\x11\x22\x33\x44\x55\x66\x77\x88\x99\xaa\xbb\xcc\xdd\xee\xff").text,
        "GPU-00112233-4455-6677-8899-aabbccddeeff");
}

static const char *suggested_for(const char *typed)
{
    static const char *const words[] = {"run", "reserve", "release", "status", "mem", NULL};
    struct suggestion suggestion = {.typed = typed};
    for (const char *const *word = words; *word; word++)
        suggestion_consider(&suggestion, *word);
    return suggestion.best ? suggestion.best : "nothing";
}

TEST(the_nearest_word_is_suggested_only_when_it_is_near)
{
    assert_string_equal(suggested_for("stauts"), "status");
    assert_string_equal(suggested_for("rnu"), "run");
    assert_string_equal(suggested_for("RELASE"), "release");
    assert_string_equal(suggested_for("res"), "reserve");
    assert_string_equal(suggested_for("memory"), "mem");
    assert_string_equal(suggested_for("top"), "nothing");
    assert_string_equal(suggested_for(""), "nothing");
    assert_string_equal(suggested_for("status_with_a_tail_longer_than_any_word"), "nothing");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(plain_text_in_any_script_is_shown_as_it_is),
        cmocka_unit_test(nothing_that_steers_a_terminal_gets_through),
        cmocka_unit_test(an_escape_cannot_be_forged),
        cmocka_unit_test(the_longest_name_fits_whole_and_longer_text_is_cut),
        cmocka_unit_test(only_well_formed_utf8_is_text),
        cmocka_unit_test(text_that_is_too_long_or_malformed_is_refused_with_the_fix),
        cmocka_unit_test(a_uuid_is_spelt_as_nvidia_smi_does),
        cmocka_unit_test(the_nearest_word_is_suggested_only_when_it_is_near),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
