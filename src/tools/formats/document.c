#include "tools/formats/document.h"

#include <string.h>

static bool is_container(const vrk_node *node)
{
    return node->type == VRK_NODE_LIST || node->type == VRK_NODE_DICT;
}

static void keep_only(vrk_document *document, size_t count)
{
    while (document->nodes.count > count) {
        const vrk_node *node = &document->nodes.items[--document->nodes.count];
        if (is_container(node)) {
            free(node->items);
        } else if (node->type == VRK_NODE_TEXT) {
            document->texts.count = node->text;
        }
    }
}

vrk_status vrk_document_offer(vrk_document *document, vrk_value *item, bool is_latest)
{
    vrk_value dict = *item;
    if (!document->digest || vrk_node_of(document, dict)->type != VRK_NODE_DICT) {
        return VRK_OK;
    }
    VRK_TRY(document->digest(document->user_data, item));
    if (*item != dict && is_latest && dict > document->last_shared) {
        keep_only(document, dict - 1);
    }
    return VRK_OK;
}

void vrk_document_destroy(vrk_document *document)
{
    keep_only(document, 0);
    free(document->nodes.items);
    free(document->texts.items);
    *document = (vrk_document){0};
}

vrk_status vrk_document_add(vrk_document *document, vrk_node node, vrk_value *value)
{
    if (document->nodes.count == VRK_DOCUMENT_MAX_VALUES) {
        return vrk_refuse("it has more than the limit of %d values", VRK_DOCUMENT_MAX_VALUES);
    }
    *value = (vrk_value)document->nodes.count + 1;
    return VRK_PUSH(document->nodes, node);
}

vrk_status vrk_document_add_text(vrk_document *document, size_t length, char **room,
                                 vrk_value *value)
{
    if (length > VRK_DOCUMENT_MAX_TEXT) {
        return vrk_refuse("a text is longer than the limit of %s",
                          vrk_bytes(VRK_DOCUMENT_MAX_TEXT).text);
    }
    size_t start = document->texts.count;
    VRK_TRY(VRK_RESERVE(document->texts, start + length + 1));
    document->texts.count += length + 1;
    *room = document->texts.items + start;
    (*room)[length] = '\0';
    return vrk_document_add(document, (vrk_node){.type = VRK_NODE_TEXT, .text = start}, value);
}

/* Nodes are too many to spend a field on their capacity, so it follows from their count. */
static size_t capacity_for(size_t count)
{
    return count <= 128 ? vrk_round_up(count, 4) : (size_t)2 << (63 - __builtin_clzl(count - 1));
}

vrk_status vrk_document_extend(vrk_document *document, vrk_value container, const vrk_value *items,
                               size_t count)
{
    vrk_node *node = &document->nodes.items[container - 1];
    size_t total = node->count + count;
    if (total > VRK_DOCUMENT_MAX_VALUES) {
        return vrk_refuse("a list has more than the limit of %d items", VRK_DOCUMENT_MAX_VALUES);
    }
    if (total > capacity_for(node->count)) {
        vrk_value *larger = reallocarray(node->items, capacity_for(total), sizeof *larger);
        if (!larger) {
            return vrk_fail_host_memory();
        }
        node->items = larger;
    }
    for (size_t i = 0; i < count; i++) {
        node->depth = (uint8_t)vrk_max(node->depth, vrk_node_of(document, items[i])->depth + 1U);
        if (node->depth > VRK_DOCUMENT_MAX_DEPTH) {
            return vrk_refuse("it is nested deeper than the limit of %d", VRK_DOCUMENT_MAX_DEPTH);
        }
        node->items[node->count++] = items[i];
    }
    return VRK_OK;
}

const vrk_node *vrk_node_of(const vrk_document *document, vrk_value value)
{
    static const vrk_node none;
    return value && value < VRK_TOKEN ? &document->nodes.items[value - 1] : &none;
}

vrk_value vrk_member(const vrk_document *document, vrk_value dict, const char *key)
{
    const vrk_node *node = vrk_node_of(document, dict);
    size_t searched = vrk_min(node->count / 2, VRK_DOCUMENT_KEYS_SEARCHED);
    for (size_t i = 0; node->type == VRK_NODE_DICT && i < searched; i++) {
        if (!strcmp(vrk_text_of(document, node->items[2 * i]), key)) {
            return node->items[2 * i + 1];
        }
    }
    return VRK_NO_VALUE;
}

size_t vrk_list_length(const vrk_document *document, vrk_value list)
{
    const vrk_node *node = vrk_node_of(document, list);
    return node->type == VRK_NODE_LIST ? node->count : 0;
}

vrk_value vrk_list_at(const vrk_document *document, vrk_value list, size_t index)
{
    return index < vrk_list_length(document, list) ? vrk_node_of(document, list)->items[index]
                                                   : VRK_NO_VALUE;
}

const char *vrk_text_of(const vrk_document *document, vrk_value value)
{
    const vrk_node *node = vrk_node_of(document, value);
    return node->type == VRK_NODE_TEXT ? document->texts.items + node->text : "";
}

int64_t vrk_integer_of(const vrk_document *document, vrk_value value)
{
    const vrk_node *node = vrk_node_of(document, value);
    return node->type == VRK_NODE_INTEGER ? node->integer : 0;
}

double vrk_real_of(const vrk_document *document, vrk_value value)
{
    const vrk_node *node = vrk_node_of(document, value);
    return node->type == VRK_NODE_REAL ? node->real : (double)vrk_integer_of(document, value);
}
