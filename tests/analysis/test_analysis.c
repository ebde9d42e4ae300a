#include "suite.h"

int main(void)
{
    return run_format_tests() | run_source_tests() | run_diagnosis_tests() | run_released_tests() |
           run_refusal_tests() | run_tuning_tests() | run_page_tests() | run_message_tests() |
           run_end_to_end_tests();
}
