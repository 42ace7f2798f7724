/* An allocator that is linked in: as malloc itself, or with -DPREFIXED under jemalloc's private name. */
#include <stddef.h>
#include <string.h>

#ifdef PREFIXED
#define malloc je_malloc
#endif

static _Alignas(16) char arena[1 << 20];
static size_t used;

__attribute__((noipa)) void *malloc(size_t size) { return arena + (used += (size + 15) & ~15UL) - ((size + 15) & ~15UL); }

#ifndef PREFIXED
void free(void *block) {}
void *calloc(size_t count, size_t size) { return malloc(count * size); }
void *realloc(void *block, size_t size) { return block ? memmove(malloc(size), block, size) : malloc(size); }
#endif

int main(void) { return malloc(100) == NULL; }
