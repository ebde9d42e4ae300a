/* Python's stacks in recordings. */
#include "adapters/frameworks/hosts.h"
#include "record/python_stack.h"

vrk_status vrk_use_python_stacks(void)
{
    return vrk_set_last_error(vrk_python_stack_enable());
}
