/* The pages engine as a service: ferry serve ADDRESS pages. */
#include <ferry/module.h>
#include <ferry/pages.h>

FERRY_FUNCTION(pages, task)
{
    return ferry_pages_serve(task);
}
