#include "model.h"

#include "base/size.h"

#include <string.h>

static void remove_piece(model *m, size_t index)
{
    m->count--;
    memmove(&m->pieces[index], &m->pieces[index + 1], (m->count - index) * sizeof m->pieces[0]);
}

static model_piece *best_fit(model *m, size_t size)
{
    model_piece *best = NULL;
    for (model_piece *piece = m->pieces; piece < m->pieces + m->count; piece++) {
        if (!piece->owner && piece->is_large == (size > VRK_MIB) && piece->size >= size &&
            (!best || piece->size < best->size)) {
            best = piece;
        }
    }
    size_t too_large = size < m->max_split ? m->max_split : size + 20 * VRK_MIB;
    return best && best->size < too_large ? best : NULL;
}

model_piece model_allocate(model *m, size_t requested, const void *owner)
{
    size_t size = vrk_round_up(requested, 512);
    model_piece *piece = best_fit(m, size);
    if (!piece) {
        piece = &m->pieces[m->count++];
        *piece = (model_piece){.segment = m->segments_made++, .is_large = size > VRK_MIB};
        piece->size = size <= VRK_MIB       ? 2 * VRK_MIB
                      : size < 10 * VRK_MIB ? 20 * VRK_MIB
                                            : vrk_round_up(size, 2 * VRK_MIB);
    }
    size_t tail = piece->size - size;
    if (piece->is_large ? tail > VRK_MIB && size < m->max_split : tail > 0) {
        memmove(piece + 1, piece, (size_t)(m->pieces + m->count++ - piece) * sizeof *piece);
        piece[1].offset += size;
        piece[1].size = tail;
        piece->size = size;
    }
    piece->owner = owner;
    return *piece;
}

void model_free(model *m, const void *owner)
{
    for (size_t i = 0; i < m->count; i++) {
        m->pieces[i].owner = m->pieces[i].owner == owner ? NULL : m->pieces[i].owner;
    }
    for (size_t i = m->count; i-- > 1;) {
        model_piece *lower = &m->pieces[i - 1];
        if (!lower->owner && !lower[1].owner && lower->segment == lower[1].segment) {
            lower->size += lower[1].size;
            remove_piece(m, i);
        }
    }
}

void model_empty_cache(model *m)
{
    for (size_t i = m->count; i-- > 0;) {
        const model_piece *piece = &m->pieces[i];
        bool is_last = i + 1 == m->count || piece[1].segment != piece->segment;
        if (!piece->owner && piece->offset == 0 && is_last) {
            remove_piece(m, i);
        }
    }
}

size_t model_reserved(const model *m)
{
    size_t bytes = 0;
    for (size_t i = 0; i < m->count; i++) {
        bytes += m->pieces[i].size;
    }
    return bytes;
}
