#include "proto/files/textfile.h"

#include <stdlib.h>

#include "scratch_file.h"

static void assert_reads_as(const char *path, const char *expected)
{
    struct problem problem;
    char *text = textfile_read(path, &problem);
    assert_string_equal(text ? text : problem.text, expected);
    free(text);
}

static void assert_refused(const char *path, const char *why)
{
    struct problem problem;
    assert_null(textfile_read(path, &problem));
    assert_contains(problem.text, path);
    assert_contains(problem.text, why);
}

TEST(every_line_end_becomes_lf)
{
    assert_reads_as(SCRATCH_FILE("a\nb"), "a\nb");
    assert_reads_as(SCRATCH_FILE("a\r\n\r\nb\r\n"), "a\n\nb\n");
    assert_reads_as(SCRATCH_FILE("a\r\rb\r"), "a\n\nb\n");
    assert_reads_as(SCRATCH_FILE("a\r\r\nb\r\n\x1a"), "a\nb\n");
}

TEST(byte_order_marks_go_also_where_files_were_joined)
{
    assert_reads_as(SCRATCH_FILE("\xef\xbb\xbfx\n\xef\xbb\xbfy\n"), "x\ny\n");
    assert_reads_as(SCRATCH_FILE("\xef\xbb\xbf"), "");
    assert_reads_as(SCRATCH_FILE(""), "");
}

TEST(wide_encodings_are_refused_with_the_command_that_converts_them)
{
    assert_refused(SCRATCH_FILE("\xff\xfex\0"),
                   "in UTF-16: convert it with `iconv -f UTF-16 -t UTF-8`");
    assert_refused(SCRATCH_FILE("\xfe\xff\0x"), "in UTF-16: ");
    assert_refused(SCRATCH_FILE("\xff\xfe\0\0x\0\0\0"),
                   "in UTF-32: convert it with `iconv -f UTF-32 ");
    assert_refused(SCRATCH_FILE("\0\0\xfe\xff\0\0\0x"), "in UTF-32: ");
    assert_refused(SCRATCH_FILE("x\0=\0y\0"), "iconv -f UTF-16LE");
    assert_refused(SCRATCH_FILE("\0x\0=\0y"), "UTF-16BE");
}

TEST(bytes_that_are_not_utf8_are_left_for_the_caller_to_judge)
{
    struct problem problem;
    assert_reads_as(SCRATCH_FILE("Zo\xeb Zo\u00eb \xc2"), "Zo\xeb Zo\u00eb \xc2");
    assert_true(textfile_check_utf8("Zo\u00eb", &problem));
    assert_false(textfile_check_utf8("Zo\xeb", &problem));
    assert_contains(problem.text, "not UTF-8 in \"Zo\\xeb\"");
}

TEST(a_file_larger_than_the_first_buffer_is_read_whole)
{
    static char large[300001];
    memset(large, 'x', sizeof(large) - 1);
    assert_reads_as(scratch_file(large, sizeof(large) - 1), large);
}

TEST(a_dash_is_standard_input)
{
    assert_non_null(freopen(SCRATCH_FILE("a\r\n"), "r", stdin));
    assert_reads_as("-", "a\n");
}

TEST(what_is_not_a_text_file_is_refused_by_name)
{
    assert_refused(SCRATCH_FILE("PK\3\4\x14\0\0\0"), "not a text file");
    assert_refused(SCRATCH_FILE("a = 1\n\0\0\0\0"), "not a text file");
    assert_refused("/", "Is a directory");
    assert_refused("/no/such/file", "No such file");
}

TEST(typographic_spaces_become_plain)
{
    assert_reads_as(SCRATCH_FILE("20\u00a0G\u202f\u200b\u00e9"), "20 G \u00e9");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_line_end_becomes_lf),
        cmocka_unit_test(byte_order_marks_go_also_where_files_were_joined),
        cmocka_unit_test(wide_encodings_are_refused_with_the_command_that_converts_them),
        cmocka_unit_test(bytes_that_are_not_utf8_are_left_for_the_caller_to_judge),
        cmocka_unit_test(a_file_larger_than_the_first_buffer_is_read_whole),
        cmocka_unit_test(a_dash_is_standard_input),
        cmocka_unit_test(what_is_not_a_text_file_is_refused_by_name),
        cmocka_unit_test(typographic_spaces_become_plain),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
