#include "tools/formats/unusable.h"

#include "base/attributes.h"

#include <string.h>

#define TAKE_A_SNAPSHOT "a snapshot comes from torch.cuda.memory._dump_snapshot"
#define TAKE_A_LOG                                                                    \
    "log with: nvidia-smi --query-gpu=timestamp,index,memory.used,memory.total -l 1 " \
    "--format=csv"
#define AT(offset, bytes) offset, bytes, sizeof(bytes) - 1

static const struct {
    size_t offset;
    const char *signature;
    size_t length;
    const char *within; /* must also be in the head, if it is not NULL */
    const char *clause;
} binaries[] = {
    {AT(0, "PK\3\4"), "data.pkl", "it is a model or tensor from torch.save; " TAKE_A_SNAPSHOT},
    {AT(0, "PK\3\4"), "[Content_Types].xml", "it is an Office document; save a sheet as CSV"},
    {AT(0, "PK\3\4"), "opendocument", "it is an OpenDocument file; save a sheet as CSV"},
    {AT(0, "PK\3\4"), NULL, "it is a zip archive; unpack it with: unzip FILE"},
    {AT(0, "\375"
           "7zXZ"),
     NULL, "it is compressed with xz; unpack it with: xz -dk FILE"},
    {AT(0, "\x28\xb5\x2f\xfd"), NULL, "it is compressed with zstd; unpack it with: zstd -d FILE"},
    {AT(4, "1AY&SY"), "BZh", "it is compressed with bzip2; unpack it with: bzip2 -dk FILE"},
    {AT(0, "\x04\x22\x4d\x18"), NULL, "it is compressed with lz4; unpack it with: lz4 -d FILE"},
    {AT(0, "7z\xbc\xaf\x27\x1c"), NULL, "it is a 7-Zip archive; unpack it with: 7z x FILE"},
    {AT(0, "Rar!\x1a\x07"), NULL, "it is a RAR archive; unpack it with: unrar x FILE"},
    {AT(257, "ustar\0"), NULL, "it is a tar archive; unpack it with: tar -xf FILE"},
    {AT(257, "ustar  \0"), NULL, "it is a tar archive; unpack it with: tar -xf FILE"},
    {AT(0, "SQLite format 3"), NULL,
     "it is an SQLite database, as Nsight Systems and nvprof write; " TAKE_A_SNAPSHOT},
    {AT(0, "NVIDIA Tegra Profiler Report"), NULL,
     "it is a report of Nsight Systems; " TAKE_A_SNAPSHOT},
    {AT(0, "\x89PNG"), NULL, "it is a picture; give the text of the message to vramkeep explain"},
    {AT(0, "\xff\xd8\xff"), NULL,
     "it is a picture; give the text of the message to vramkeep explain"},
    {AT(0, "\177ELF"), NULL, "it is a program; to record it, set record_file and run it"},
    {AT(0, "(dp"), NULL, "it is a pickle of protocol 0 or 1; write it with protocol 2 or later"},
    {AT(0, "}q"), NULL, "it is a pickle of protocol 0 or 1; write it with protocol 2 or later"},
    {AT(0, "\xff\xfe"), NULL, "it is UTF-16 text; save it as UTF-8"},
    {AT(0, "\xfe\xff"), NULL, "it is UTF-16 text; save it as UTF-8"},
};

const char *vrk_unusable_binary(const char *head, size_t size)
{
    for (size_t i = 0; i < VRK_COUNT(binaries); i++) {
        const char *within = binaries[i].within;
        if (binaries[i].offset + binaries[i].length <= size &&
            !memcmp(head + binaries[i].offset, binaries[i].signature, binaries[i].length) &&
            (!within || memmem(head, size, within, strlen(within)))) {
            return binaries[i].clause;
        }
    }
    return NULL;
}

const char *vrk_unusable_text(const char *head)
{
    static const char *const texts[][2] = {
        {"| NVIDIA-SMI ", "it is nvidia-smi's table for people; " TAKE_A_LOG},
        {"=NVSMI LOG=", "it is the output of nvidia-smi -q; " TAKE_A_LOG},
        {"<nvidia_smi_log>", "it is the output of nvidia-smi -q -x; " TAKE_A_LOG},
        {"PyTorch CUDA memory summary",
         "it is PyTorch's memory_summary, which has only totals; " TAKE_A_SNAPSHOT},
        {"allocated_bytes.all.",
         "it is PyTorch's memory_stats, which has only totals; " TAKE_A_SNAPSHOT},
        {"Self CPU %", "it is the profiler's table of totals; use its export_chrome_trace"},
        {"<title>vramkeep report", "it is a page that vramkeep report wrote; open it in a browser"},
        {" MiB, ",
         "if it is from nvidia-smi, it lacks the header that names its columns; " TAKE_A_LOG},
        {"version https://git-lfs", "it is a Git LFS pointer; fetch the file with: git lfs pull"},
    };
    for (size_t i = 0; i < VRK_COUNT(texts); i++) {
        if (strstr(head, texts[i][0])) {
            return texts[i][1];
        }
    }
    return NULL;
}
