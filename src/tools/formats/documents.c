/* A pickle or JSON may be a snapshot or a profiler trace, and only its items tell which. */
#include "tools/formats/profile.h"
#include "tools/formats/snapshot.h"
#include "tools/formats/snapshot_reader.h"

typedef struct readers {
    vrk_document document;
    vrk_snapshot_reader snapshot;
    vrk_profile_reader profile;
} readers;

static vrk_status digest_any(void *user_data, vrk_value *dict)
{
    readers *r = user_data;
    return vrk_member(&r->document, *dict, "ph") || vrk_member(&r->document, *dict, "args")
               ? vrk_profile_digest(&r->profile, dict)
               : vrk_snapshot_digest(&r->snapshot, dict);
}

static vrk_status read_document(vrk_status (*parse)(const vrk_input *, vrk_document *),
                                const vrk_input *input, int device, vrk_recording *recording)
{
    readers r = {.document = {.digest = digest_any, .user_data = &r},
                 .snapshot.document = &r.document,
                 .profile.document = &r.document};
    vrk_status status = parse(input, &r.document);
    if (status == VRK_OK) {
        status = r.profile.has_events || vrk_member(&r.document, r.document.root, "traceEvents")
                     ? vrk_profile_interpret(&r.profile, device, recording)
                     : vrk_snapshot_interpret(&r.snapshot, device, recording);
    }
    vrk_snapshot_reader_destroy(&r.snapshot);
    vrk_profile_reader_destroy(&r.profile);
    vrk_document_destroy(&r.document);
    return status == VRK_OK ? VRK_OK
                            : vrk_fail(status, "%s: %s", input->name.text, vrk_error_draft());
}

vrk_status vrk_read_pickle(const vrk_input *input, int device, vrk_recording *recording)
{
    return read_document(vrk_document_read_pickle, input, device, recording);
}

vrk_status vrk_read_json(const vrk_input *input, int device, vrk_recording *recording)
{
    return read_document(vrk_document_read_json, input, device, recording);
}
