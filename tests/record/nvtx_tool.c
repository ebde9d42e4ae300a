#include "nvtx_tool.h"

#include "base/text.h"

static char text[2048];

#define LOG(...) vrk_append(text, sizeof text, __VA_ARGS__)

const char *nvtx_tool_log(void)
{
    return text;
}

#if __has_include(<nvtx3/nvToolsExtMem.h>)

#include <nvtx3/nvToolsExtMem.h>

static const char *heap_start;

bool nvtx_tool_sees_memory(void)
{
    return true;
}

static nvtxDomainHandle_t create_domain(const char *name)
{
    LOG("domain %s;", name);
    return (nvtxDomainHandle_t)text;
}

static int push(nvtxDomainHandle_t domain, const nvtxEventAttributes_t *event)
{
    LOG("(%s %d;", domain ? event->message.ascii : "no domain", (int)event->payload.ullValue);
    return 0;
}

static int pop(nvtxDomainHandle_t domain)
{
    LOG("%s)", domain ? "" : "no domain");
    return 0;
}

static void mark(nvtxDomainHandle_t domain, const nvtxEventAttributes_t *event)
{
    LOG("mark %s %d;", domain ? event->message.ascii : "no domain", (int)event->payload.ullValue);
}

static nvtxMemHeapHandle_t add_heap(nvtxDomainHandle_t domain, const nvtxMemHeapDesc_t *heap)
{
    (void)domain;
    const nvtxMemVirtualRangeDesc_t *range = heap->typeSpecificDesc;
    heap_start = range->ptr;
    LOG("heap %zu;", range->size);
    return (nvtxMemHeapHandle_t)&heap_start;
}

static void end_heap(nvtxDomainHandle_t domain, nvtxMemHeapHandle_t heap)
{
    (void)domain;
    LOG("end %s;", heap == (nvtxMemHeapHandle_t)&heap_start ? "heap" : "of no heap");
}

static void add_region(nvtxDomainHandle_t domain, const nvtxMemRegionsRegisterBatch_t *batch)
{
    (void)domain;
    const nvtxMemVirtualRangeDesc_t *range = batch->regionDescElements;
    LOG("region +%td %zu;", (const char *)range->ptr - *(const char **)batch->heap, range->size);
}

static void name_region(nvtxDomainHandle_t domain, const nvtxMemRegionsNameBatch_t *batch)
{
    (void)domain;
    LOG("name +%td %s;", (const char *)batch->regionElements->region.pointer - heap_start,
        batch->regionElements->name.ascii);
}

static void end_region(nvtxDomainHandle_t domain, const nvtxMemRegionsUnregisterBatch_t *batch)
{
    (void)domain;
    LOG("end +%td;", (const char *)batch->refElements->pointer - heap_start);
}

static int inject_core(NvtxGetExportTableFunc_t get_table)
{
    const NvtxExportTableCallbacks *callbacks = get_table(NVTX_ETID_CALLBACKS);
    NvtxFunctionTable table;
    unsigned size;
    callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size);
    *table[NVTX_CBID_CORE2_DomainCreateA] = (NvtxFunctionPointer)create_domain;
    *table[NVTX_CBID_CORE2_DomainRangePushEx] = (NvtxFunctionPointer)push;
    *table[NVTX_CBID_CORE2_DomainRangePop] = (NvtxFunctionPointer)pop;
    *table[NVTX_CBID_CORE2_DomainMarkEx] = (NvtxFunctionPointer)mark;
    return 1;
}

static int inject_memory(nvtxExtModuleInfo_t *module)
{
    intptr_t *slots = module->segments[0].functionSlots;
    slots[NVTX3EXT_CBID_nvtxMemHeapRegister] = (intptr_t)add_heap;
    slots[NVTX3EXT_CBID_nvtxMemHeapUnregister] = (intptr_t)end_heap;
    slots[NVTX3EXT_CBID_nvtxMemRegionsRegister] = (intptr_t)add_region;
    slots[NVTX3EXT_CBID_nvtxMemRegionsName] = (intptr_t)name_region;
    slots[NVTX3EXT_CBID_nvtxMemRegionsUnregister] = (intptr_t)end_region;
    return 1;
}

/* NVTX's headers look in these weak variables for a tool that is linked in. */
__attribute__((constructor)) static void inject(void)
{
    InitializeInjectionNvtx2_fnptr = inject_core;
    InitializeInjectionNvtxExtension_fnptr = inject_memory;
}

#else

bool nvtx_tool_sees_memory(void)
{
    return false;
}

#endif
