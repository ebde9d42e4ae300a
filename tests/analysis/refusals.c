/* Bad input is refused, with the cause. */
#include "suite.h"
#include "tools/formats/document.h"

#include <unistd.h>

static void assert_refused(const char *path, const char *cause)
{
    vrk_recording recording;
    assert_int_not_equal(vrk_recording_load(path, &recording), VRK_OK);
    assert_contains(vrk_error_draft(), path);
    assert_contains(vrk_error_draft(), cause);
}

TEST(each_mistake_is_named)
{
    static const char *const cases[][2] = {
        {"", "no events"},
        {"# only a comment\n", "no events"},
        {"a 1 2 3 4 5\n", "line 1: an allocation is"},
        {"a 1 2\np 2\n", "line 2: ID 2 is freed, but was never allocated"},
        {"d 64\n", "below 64"},
        {"c 100 real\n", "a capacity is"},
        {"n 0 0xffffffffffffff 0\n", "no device has a segment"},
        {"\x80\4cbuiltins\nprint\n)R.", "opcode 0x63 is not plain data"},
        {"\x80\4\x8c\1a\x8c\1b\x93.", "opcode 0x93 is not plain data"},
        {"\x80\6}.", "protocol 6"},
        {"\x80\4X\xff\xff\xff\xff", "longer than the limit"},
        {"\x80\4Nr\xff\xff\xff\x7f.", "damaged"},
        {"\x80\4NNa.", "damaged"},
        {"\x80\4}.", "not a memory snapshot"},
        {"(dp0\n.", "protocol 0 or 1"},
        {"PK\3\4..model/data.pkl", "torch.save"},
        {"PK\3\4..run.trace", "unzip FILE"},
        {"\3757zXZ", "xz -d"},
        {"\x28\xb5\x2f\xfd", "zstd -d"},
        {"BZh91AY&SY", "bzip2 -d"},
        {"+---+\n| NVIDIA-SMI 550.54\n", "--query-gpu"},
        {"|===|\n|  PyTorch CUDA memory summary, device ID 0 |\n", "memory_summary"},
        {"{\"segments\": [", "cut short"},
        {"{\"segments\": [,]}", "malformed"},
        {"{\"segments\": [], \"vramkeep\": {\"version\": 3}}", "newer vramkeep"},
        {"{\"segments\": [{\"address\": 0}]}", "segment 1: it lacks a whole number"},
        {"{\"segments\": [{\"device\": -1}]}", "not on a device"},
        {"[{\"address\": 0, \"total_size\": 5, \"blocks\": [{\"size\": 6}]}]", "larger than it is"},
        {"{\"segments\": [], \"device_traces\": [[{\"action\": \"alloc\", \"size\": -1}]]}",
         "entry 1 of device 0's history: its size is negative"},
        {"time,scope,used_bytes\n", "vramkeep report draws it"},
    };
    for (size_t i = 0; i < VRK_COUNT(cases); i++) {
        assert_refused(scratch_text("bad", cases[i][0]), cases[i][1]);
    }
}

TEST(a_snapshot_cut_anywhere_is_refused)
{
    size_t size;
    char *whole = contents_of(FIXTURE("snapshot-1.pickle"), &size);
    for (size_t length = 1; length < size; length += 29) {
        assert_refused(scratch_file("cut", whole, length), "cut short");
    }
    free(whole);
}

/* What is left of a trace would otherwise pass for all of it. */
TEST(damaged_gzip_is_refused)
{
    size_t size;
    char *text = contents_of(random_trace(1, 2000, 20), &size);
    char *zipped = contents_of(scratch_gzip("whole", text, size), &size);
    assert_refused(scratch_file("cut", zipped, size - 1), "gzip data is cut short");
    assert_refused(scratch_file("cut", zipped, size / 2), "gzip data is cut short");
    zipped[size - 6] ^= 1;
    assert_refused(scratch_file("flipped", zipped, size), "gzip data is damaged");
    free(text);
    free(zipped);
}

static const char *repeated(const char *start, const char *unit, size_t count)
{
    FILE *file = fopen(scratch_path("repeated"), "w");
    fputs(start, file);
    for (size_t i = 0; i < count; i++) {
        fputs(unit, file);
    }
    fclose(file);
    return scratch_path("repeated");
}

TEST(limits_of_depth_and_size_hold)
{
    assert_refused(repeated("", "[", 100000), "nested deeper");
    assert_refused(repeated("\x80\4", "](", 100000), "nested deeper");
    assert_refused(repeated("\x80\4N", "\x85", 100000), "nested deeper");
    assert_refused(repeated("a 1 1\n", "\n", 1000001), "have no event");
    assert_int_equal(truncate(scratch_text("huge", "\x80\4"), VRK_DOCUMENT_MAX_BYTES + 1), 0);
    assert_refused(scratch_path("huge"), "larger than the limit of 64.00 GiB");
    assert_int_equal(truncate(scratch_text("huge", "{"), VRK_DOCUMENT_MAX_BYTES + 1), 0);
    assert_refused(scratch_path("huge"), "larger than the limit of 64.00 GiB");
    assert_refused(repeated("[\"", "0123456789abcdef", 1200000), "a text is longer");
    assert_refused(repeated("Action,Pointer,Size\n", "\n", 1000002), "are empty");
}

TEST(a_tar_archive_is_named_even_if_gzipped)
{
    char header[512] = "run.trace";
    memcpy(header + 257, "ustar", sizeof "ustar");
    assert_refused(scratch_file("a.tar", header, sizeof header), "tar -xf");
    assert_refused(scratch_gzip("a.tgz", header, sizeof header), "tar -xf");
}

int run_refusal_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_mistake_is_named),
        cmocka_unit_test(a_snapshot_cut_anywhere_is_refused),
        cmocka_unit_test(damaged_gzip_is_refused),
        cmocka_unit_test(limits_of_depth_and_size_hold),
        cmocka_unit_test(a_tar_archive_is_named_even_if_gzipped),
    };
    return run_isolated(tests);
}
