#include "cache/cuda/rules/scene.h"

int main(void)
{
    return run_alias_rules() | run_beside_capture_rules() | run_capture_rules() |
           run_donor_rules() | run_fence_rules() | run_free_rules() | run_handle_rules() |
           run_held_byte_rules() | run_mark_rules() | run_offer_rules() | run_patience_rules() |
           run_quarantine_rules() | run_record_rules() | run_starved_rules() |
           run_unseen_capture_rules() | run_wait_rules();
}
